//! Links between the pages, and from the code to them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::page::Page;
use crate::harness::{files_under, repository};

/// The targets of a page's links within the repository.
fn links(page: &Page) -> Vec<String> {
    let prose = page.lines().filter(|(_, is_code)| !is_code).map(|(line, _)| line);
    let outside_code = prose.flat_map(|line| line.split('`').step_by(2));
    let targets = outside_code.flat_map(|text| text.split("](").skip(1));
    let targets = targets.filter_map(|rest| rest.split([')', ' ']).next());
    targets.filter(|target| !target.contains(':')).map(String::from).collect()
}

/// Resolves `link` from the file `from`. Returns `None` if its file or its heading does not exist.
fn follow(from: &Path, link: &str) -> Option<PathBuf> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { from.into() } else { from.parent()?.join(file) };
    let path = path.canonicalize().ok()?;
    (anchor.is_empty() || Page::at(&path).section(anchor).is_some()).then_some(path)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        let dead = links(&page).into_iter().filter(|link| follow(&page.path, link).is_none());
        broken.extend(dead.map(|link| format!("{}: {link}", page.path.display())));
    }

    let mention = Regex::new(r"\bdocs/[\w/-]+\.md(#[\w-]+)?").unwrap();
    for (folder, extension) in [("src", "rs"), ("config", "toml"), ("deploy", "yml")] {
        for file in files_under(&repository().join(folder), extension) {
            let text = fs::read_to_string(&file).unwrap();
            let named = mention.find_iter(&text).map(|found| found.as_str());
            let dead = named.filter(|link| follow(&repository().join("README.md"), link).is_none());
            broken.extend(dead.map(|link| format!("{}: {link}", file.display())));
        }
    }
    assert!(broken.is_empty(), "these lead nowhere: {broken:#?}");
}

#[test]
fn links_lead_from_the_readme_to_every_page() {
    let pages = Page::all();
    let (mut reached, mut unread) = (BTreeSet::new(), vec![pages[0].path.clone()]);
    while let Some(path) = unread.pop() {
        let page =
            pages.iter().find(|page| page.path == path || page.path == path.join("README.md"));
        if let Some(page) = page.filter(|page| reached.insert(&page.path)) {
            unread.extend(links(page).iter().filter_map(|link| follow(&page.path, link)));
        }
    }
    let paths = pages.iter().map(|page| &page.path);
    let unreached: Vec<_> = paths.filter(|path| !reached.contains(path)).collect();
    assert!(unreached.is_empty(), "nothing links to {unreached:#?}");
}
