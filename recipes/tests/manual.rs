//! What the manual and the compiler tell a user is what works.

use std::process::Command;

#[test]
fn the_manual_quotes_the_recipes() {
    let words = |text: &str| String::from_iter(text.split_whitespace());
    let source = words(include_str!("../src/lib.rs"));
    let blocks = include_str!("../../docs/clients.md")
        .split("```rust,ignore")
        .skip(1);
    let blocks = Vec::from_iter(blocks.filter_map(|it| it.split("```").next()));
    assert_eq!(blocks.len(), 4);
    for line in blocks.iter().flat_map(|it| it.lines()) {
        assert!(source.contains(&words(line)), "{line}");
    }
}

#[test]
fn the_obvious_line_gets_a_note_that_names_the_fix() {
    let check = Command::new(env!("CARGO"))
        .args(["check", "--features", "mistakes"])
        .output();
    let errors = String::from_utf8(check.unwrap().stderr).unwrap();
    for (sdk, fix) in [
        // rustc prints no note for an unmet bound of a method. The trait's docs name the fix.
        ("OctocrabBuilder", "`OctoBody: ReplayBody`"),
        ("kube::client::Body", ".buffering()"),
        ("tonic::body::Body", ".streaming(tonic::body::Body::new)"),
        ("HttpRequestFactory", "filter_async"),
    ] {
        let mut about_it = errors
            .split("\nerror")
            .filter(|it| it.lines().next().is_some_and(|it| it.contains(sdk)));
        assert!(about_it.any(|it| it.contains(fix)), "{sdk}: {errors}");
    }
}
