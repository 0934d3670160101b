//! Compares `--help` with docs/commands.md, the sections that it links to, and the command lines on
//! every page.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::help::Help;
use super::page::{Page, rows};

fn flags_in(text: &str) -> BTreeSet<&str> {
    static FLAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\B--[a-z][a-z0-9-]*").unwrap());
    FLAG.find_iter(text).map(|flag| flag.as_str()).collect()
}

fn flags_listed<'a>(text: &'a str, title: &str) -> BTreeSet<&'a str> {
    rows(text, title).iter().flat_map(|row| flags_in(row[0])).collect()
}

#[test]
fn the_reference_lists_exactly_the_binarys_commands_and_flags() {
    let (program, reference) = (Help::of_program(), Page::at("docs/commands.md"));
    let common: BTreeSet<_> = program.flags.iter().map(String::as_str).collect();
    assert_eq!(flags_listed(&reference.text, "flag of every command"), common);

    let entry = Regex::new(r"^\[`([a-z-]+)[^`]*`\]\((.*?)(?:#(.*))?\)$").unwrap();
    let table = rows(reference.text.split("\n## ").next().unwrap(), "command");
    let entries: Vec<_> = table.iter().map(|row| entry.captures(row[0]).expect(row[0])).collect();
    let listed: BTreeSet<_> = entries.iter().map(|entry| &entry[1]).collect();
    assert_eq!(listed, program.commands.iter().map(Help::name).collect());

    let mut faults = Vec::new();
    for entry in &entries {
        let (name, file) = (&entry[1], if entry[2].is_empty() { "commands.md" } else { &entry[2] });
        let page = Page::at(format!("docs/{file}"));
        let section = entry.get(3).map_or(Some(page.text.clone()), |at| page.section(at.as_str()));
        let section = section.unwrap_or_else(|| panic!("{} leads nowhere", &entry[0]));

        let command = program.commands.iter().find(|command| command.name() == name).unwrap();
        let commands = command.with_subcommands();
        let real = commands.iter().flat_map(|command| &command.flags).map(String::as_str);
        let real: BTreeSet<_> = real.collect();
        let below = commands[1..].iter().map(|command| command.words[1..].join(" "));
        let unnamed = below.filter(|words| !section.contains(words));
        faults.extend(unnamed.map(|words| format!("{file} lacks {words}")));
        for flag in &(&real - &common) - &flags_in(&section) {
            faults.push(format!("the section on {name} in {file} lacks {flag}"));
        }
        for flag in &flags_listed(&section, "flag") - &real {
            faults.push(format!("{file} lists {flag}, which {name} does not take"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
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
