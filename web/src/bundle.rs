//! Compiles the page to WebAssembly, with the JavaScript that loads it.

use std::io;
use std::path::{self, Path};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use cargo_metadata::Message;
use clap::ValueEnum;
use wasm_bindgen_cli_support::Bindgen;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Modules {
    Page,
    /// Also those that the tests load.
    All,
}

/// `cargo build`, from `toolchain` or else from the Rust that built this program.
fn cargo_build(toolchain: Option<&Path>) -> io::Result<Command> {
    let Some(toolchain) = toolchain else {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.arg("build");
        return Ok(cargo);
    };
    let bin = path::absolute(toolchain)?.join("bin");
    let mut cargo = Command::new(bin.join("cargo"));
    cargo.env("RUSTC", bin.join("rustc"));
    // Package managers lag behind Rust's releases.
    cargo.args(["build", "--ignore-rust-version"]);
    Ok(cargo)
}

/// Builds `modules` into `pkg`, under `root`.
pub fn bundle(root: &Path, modules: Modules, toolchain: Option<&Path>) -> anyhow::Result<()> {
    let cargo = cargo_build(toolchain)?
        .current_dir(root)
        .args(["--release", "--package", "page", "--lib"])
        .args(matches!(modules, Modules::All).then_some("--examples"))
        .args(["--target", "wasm32-unknown-unknown"])
        .args(["--message-format", "json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(
        cargo.status.success(),
        "the page did not compile; it needs `rustup target add wasm32-unknown-unknown`, or `--wasm-toolchain`"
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
                .typescript(true)
                .remove_name_section(true);
            bindgen
                .omit_default_module_path(false)
                .generate(root.join("pkg"))?;
        }
    }
    Ok(())
}
