//! The manual's links lead somewhere, both as files and in rustdoc.

use std::fs;

fn anchors(page: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let slug = |heading: &str| {
        heading
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    prose
        .filter(|it| it.starts_with('#'))
        .map(|it| slug(it.trim_start_matches('#')))
        .collect()
}

fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    let prose = text.split("```").step_by(2);
    prose
        .flat_map(move |it| it.split(open).skip(1))
        .filter_map(move |it| it.split(close).next())
}

#[track_caller]
fn assert_exists(link: &str) {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    assert!(
        fs::exists(file).unwrap()
            && (anchor.is_empty() || anchors(file).contains(&anchor.to_owned())),
        "{link}"
    );
}

#[test]
fn every_link_works_in_both_places() {
    between(include_str!("../README.md"), "](", ')').for_each(assert_exists);
    let pages = fs::read_dir("docs").unwrap().map(|it| it.unwrap().path());
    for page in pages.filter(|it| it.extension().unwrap() == "md") {
        let text = fs::read_to_string(&page).unwrap();
        for link in between(&text, "](", ')') {
            assert!(link.starts_with('#'), "{link} would not work in rustdoc");
            assert_exists(&format!("{}{link}", page.display()));
        }
        for label in between(&text, "][", ']') {
            assert_exists(&format!("docs/{label}"));
            assert!(
                text.contains(&format!("\n[{label}]: {label}\n")),
                "{label} is not defined"
            );
            let in_rustdoc = format!("[{label}]: crate::manual::{}\n", label.replace(".md", ""));
            assert!(
                include_str!("../src/manual/links.md").contains(&in_rustdoc),
                "{in_rustdoc}"
            );
        }
    }
}
