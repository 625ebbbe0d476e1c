//! Compiles the page to WebAssembly, with the JavaScript that loads it.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::ensure;
use cargo_metadata::Message;
use clap::ValueEnum;
use wasm_bindgen_cli_support::Bindgen;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Modules {
    Page,
    /// Also those that the tests load.
    All,
}

/// Builds `modules` into `pkg`, under `root`.
pub fn bundle(root: &Path, modules: Modules) -> anyhow::Result<()> {
    let cargo = Command::new(env!("CARGO"))
        .current_dir(root)
        .args(["build", "--release", "--package", "page", "--lib"])
        .args(matches!(modules, Modules::All).then_some("--examples"))
        .args(["--target", "wasm32-unknown-unknown"])
        .args(["--message-format", "json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        cargo.status.success(),
        "the page did not compile; it needs `rustup target add wasm32-unknown-unknown`"
    );

    for message in Message::parse_stream(&cargo.stdout[..]) {
        let Message::CompilerArtifact(artifact) = message? else {
            continue;
        };
        for module in artifact
            .filenames
            .iter()
            .filter(|it| it.extension() == Some("wasm"))
        {
            let mut bindgen = Bindgen::new();
            bindgen
                .input_path(module)
                .web(true)?
                .remove_name_section(true);
            bindgen
                .omit_default_module_path(false)
                .generate(root.join("pkg"))?;
        }
    }
    Ok(())
}
