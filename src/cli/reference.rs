//! Writes docs/reference/commands.md from the text of `--help`.

use std::collections::HashMap;

use clap::{Arg, Command, CommandFactory};

use super::Cli;

const INTRODUCTION: &str = "# Commands

<!-- Generated from the help in src/cli/. -->

The exit status is 0 when done, 1 for a failure or a problem that a check found, 2 for wrong usage or
configuration or a right missing in PostgreSQL, and 3 when blocked. `status` and `trace` exit with 0
whenever they print a [report](reports.md). Every command takes:

";

fn line(argument: &Arg) -> String {
    let value = argument.get_value_names().map_or(String::new(), |names| names.join(" "));
    let takes_value = argument.get_action().takes_values();
    let name = match argument.get_long() {
        Some(long) if takes_value => format!("--{long} {value}"),
        Some(long) => format!("--{long}"),
        None => value,
    };
    let mut text = argument.get_help().expect("each argument has help").to_string();
    let choices =
        Vec::from_iter(argument.get_possible_values().iter().map(|it| it.get_name().to_owned()));
    if takes_value && !choices.is_empty() {
        text += &format!(" [one of: {}]", choices.join(", "));
    }
    if let (true, [default]) = (takes_value, argument.get_default_values()) {
        text += &format!(" [default: {}]", default.display());
    }
    format!("- `{name}`: {text}\n")
}

/// The lines of the command's own arguments under a heading of the help, or under none.
fn lines(command: &Command, parent: Option<&Command>, heading: Option<&str>) -> String {
    let is_inherited = |it: &Arg| {
        parent
            .is_some_and(|parent| parent.get_arguments().any(|above| above.get_id() == it.get_id()))
    };
    let arguments =
        command.get_arguments().filter(|it| !is_inherited(it) && it.get_help_heading() == heading);
    arguments.map(line).collect()
}

#[derive(Default)]
struct Page {
    text: String,
    /// For each list of filters, the first command that has it.
    filters: HashMap<String, String>,
}

impl Page {
    fn add_commands_of(&mut self, parent: &Command, prefix: &str) {
        for command in parent.get_subcommands() {
            let name = format!("{prefix}{}", command.get_name());
            let about = command
                .get_long_about()
                .or(command.get_about())
                .expect("each command has help")
                .to_string();
            let level = if prefix.is_empty() { "##" } else { "###" };
            let (summary, details) = about.split_once("\n\n").unwrap_or((&about, ""));
            self.text +=
                format!("\n{level} `{name}`\n\n{}. {details}", summary.trim_end_matches('.'))
                    .trim_end();
            let (mut arguments, filters) =
                (lines(command, Some(parent), None), lines(command, Some(parent), Some("Filters")));
            if let Some(first) = self.filters.get(&filters) {
                arguments +=
                    &format!("- The filters of [`{first}`](#{})\n", first.replace(' ', "-"));
            } else if !filters.is_empty() {
                arguments += &filters;
                self.filters.insert(filters, name.clone());
            }
            self.text += if arguments.is_empty() { "\n" } else { "\n\n" };
            self.text += &arguments;
            self.add_commands_of(command, &format!("{name} "));
        }
    }
}

#[test]
fn the_page_is_current() {
    let mut program = Cli::command()
        .disable_help_subcommand(true)
        .disable_help_flag(true)
        .disable_version_flag(true);
    program.build();
    let mut page =
        Page { text: format!("{INTRODUCTION}{}", lines(&program, None, None)), ..Page::default() };
    page.add_commands_of(&program, "");
    expect_test::expect_file!["../../docs/reference/commands.md"].assert_eq(&page.text);
}
