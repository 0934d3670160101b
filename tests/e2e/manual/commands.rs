//! Compares the command lines on every page with `--help`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::help::Help;
use super::page::Page;

fn flags_in(text: &str) -> BTreeSet<&str> {
    static FLAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\B--[a-z][a-z0-9-]*").unwrap());
    FLAG.find_iter(text).map(|flag| flag.as_str()).collect()
}

#[test]
fn every_command_line_in_the_docs_has_only_flags_that_its_command_takes() {
    let program = Help::of_program();
    let names = program.commands.iter().map(Help::name).collect::<Vec<_>>().join("|");
    let line = format!(r"(?m)(?:(?:^|[ `])postrider |`)((?:{names})\b[^`|#;&>\n]*)");
    let line = Regex::new(&line).unwrap();
    let (mut faults, mut checked) = (Vec::new(), 0);
    for page in Page::all() {
        let text = page.text.replace("\\\n", " ");
        for (_, [typed]) in line.captures_iter(&text).map(|found| found.extract()) {
            let mut command = program;
            for word in typed.split(' ') {
                command = command.commands.iter().find(|c| c.name() == word).unwrap_or(command);
            }
            for flag in flags_in(typed) {
                checked += 1;
                if flag != "--help" && !command.flags.iter().any(|known| known == flag) {
                    faults.push(format!("{}: {flag} in {typed}", page.path.display()));
                }
            }
        }
    }
    assert!(faults.is_empty() && checked > 20, "of {checked}: {faults:#?}");
}
