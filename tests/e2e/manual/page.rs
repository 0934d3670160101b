//! Parses the subset of Markdown that the docs use.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{files_under, repository};

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

impl Page {
    /// Returns every page, the README first.
    pub fn all() -> Vec<Page> {
        let folders = ["docs", "deploy", "examples"].map(|name| repository().join(name));
        let others = folders.iter().flat_map(|folder| files_under(folder, "md"));
        std::iter::once(repository().join("README.md")).chain(others).map(Page::at).collect()
    }

    pub fn at(path: impl AsRef<Path>) -> Page {
        let path = repository().join(path);
        let text = fs::read_to_string(&path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
        Page { path: path.canonicalize().unwrap(), text }
    }

    /// Each line, and whether it is in a block of code.
    pub fn lines(&self) -> impl Iterator<Item = (&str, bool)> {
        self.text.lines().scan(false, |is_code, line| {
            let is_fence = line.trim_start().starts_with("```");
            *is_code ^= is_fence;
            Some((line, *is_code || is_fence))
        })
    }

    /// The text under the heading with this anchor, including its subsections.
    pub fn section(&self, wanted: &str) -> Option<String> {
        let mut seen = Vec::new();
        let mut lines = self.lines().map(|(line, is_code)| {
            let level = line.find(|c| c != '#').filter(|&level| level > 0 && !is_code);
            (line, level)
        });
        let level = lines.find_map(|(line, level)| {
            let plain = anchor(line[level?..].trim());
            let repeats = seen.iter().filter(|earlier| **earlier == plain).count();
            let anchor = if repeats == 0 { plain.clone() } else { format!("{plain}-{repeats}") };
            seen.push(plain);
            level.filter(|_| anchor == wanted)
        })?;
        let below = lines.take_while(|(_, other)| other.is_none_or(|other| other > level));
        Some(below.map(|(line, _)| format!("{line}\n")).collect())
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
