//! Checks the dependencies between the folders of `src/` against the table in
//! `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// The folders in table order: top to bottom, and left to right within a row, so that folders in
/// one row cannot form a cycle.
fn layers() -> Vec<&'static str> {
    let table = include_str!("../docs/architecture.md").split("| in `src/` |").nth(1).unwrap();
    let rows = table.lines().skip(2).map_while(|row| row.strip_prefix('|')?.split('|').next());
    let names = rows.flat_map(|cell| cell.split(','));
    names.filter_map(|name| name.trim().trim_matches('`').strip_suffix('/')).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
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
    let (layers, source) = (layers(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    for folder in entries(&source).filter(|path| path.is_dir()) {
        let place = layers.iter().position(|layer| folder.ends_with(layer));
        let place = place.unwrap_or_else(|| panic!("the table lacks {}", folder.display()));
        let mut pending = vec![folder];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(entries(&path));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                for root in roots_named_in(&fs::read_to_string(&path).unwrap()) {
                    let is_above = layers[..place].contains(&root);
                    assert!(!is_above, "{} uses {root}, which is above it", path.display());
                }
            }
        }
    }
}
