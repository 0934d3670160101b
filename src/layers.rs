//! Checks the dependencies between the folders of `src/` against the table in
//! `docs/explanation/architecture.md`, and that the core neither waits nor reads a clock by itself.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// The folders in table order: top to bottom, and left to right within a row, so that folders in
/// one row cannot form a cycle.
fn layers() -> Vec<&'static str> {
    let table =
        include_str!("../docs/explanation/architecture.md").split("| in `src/` |").nth(1).unwrap();
    let rows = table.lines().skip(2).map_while(|row| row.strip_prefix('|')?.split('|').next());
    let names = rows.flat_map(|cell| cell.split(','));
    names.filter_map(|name| name.trim().trim_matches('`').strip_suffix('/')).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each Rust file at or below `path`, with its text.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    match path.extension() {
        _ if path.is_dir() => entries(path).flat_map(|entry| sources(&entry)).collect(),
        Some(extension) if extension == "rs" => {
            vec![(path.into(), fs::read_to_string(path).unwrap())]
        }
        _ => Vec::new(),
    }
}

/// Returns the first segment of each `crate::` path, including those in `crate::{a, b::c}`.
fn roots_named_in(source: &str) -> Vec<&str> {
    let paths = Regex::new(r"crate::(\{[^;]*|\w+)").unwrap();
    let heads = Regex::new(r"::\{[^}]*\}|::\w+|(\w+)").unwrap();
    let paths = paths.captures_iter(source).map(|path| path.get(1).unwrap().as_str());
    let heads = paths.flat_map(|path| heads.captures_iter(path));
    heads.filter_map(|head| Some(head.get(1)?.as_str())).collect()
}

#[test]
fn paths_are_read_alone_and_in_groups() {
    let source = "use crate::a::{x, y};\nuse crate::{b, c::{x, y}, d::x};\ncrate::e::f();";
    assert_eq!(roots_named_in(source), ["a", "b", "c", "d", "e"]);
}

#[test]
fn dependencies_point_down_the_table() {
    let layers = layers();
    for folder in entries(&src()).filter(|path| path.is_dir()) {
        let place = layers.iter().position(|layer| folder.ends_with(layer));
        let place = place.unwrap_or_else(|| panic!("the table lacks {}", folder.display()));
        for (path, text) in sources(&folder) {
            for root in roots_named_in(&text) {
                let is_above = layers[..place].contains(&root);
                assert!(!is_above, "{} uses {root}, which is above it", path.display());
            }
        }
    }
}

#[test]
fn the_core_reaches_time_only_through_its_ports() {
    let clock =
        r"(Instant|SystemTime)::now|\bnow_ms\(\)|\.elapsed\(\)|thread::|tokio::(time|spawn|task)";
    let synchronous = format!(r"{clock}|tokio::|\basync\b");
    let components = ["source", "publish", "commit", "item", "plan", "codec"];
    let rules = components.map(|it| (it, &*synchronous)).into_iter().chain([("relay", clock)]);
    for (folder, forbidden) in rules {
        let forbidden = Regex::new(forbidden).unwrap();
        for (path, text) in sources(&src().join(folder)) {
            let is_test = path.strip_prefix(src()).unwrap().to_string_lossy().contains("tests");
            let without_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let found = forbidden.find(without_tests).filter(|_| !is_test);
            assert_eq!(found.map(|it| it.as_str()), None, "in {}", path.display());
        }
    }
}
