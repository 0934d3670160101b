//! The options for a table's changes, as `[tables]`.

use super::converters::Format;
use super::draft::{Draft, Section};
use super::lists::{self, Pattern};
use super::modes;
use super::options::Options;
use super::outbox::Router;
use super::shared::Shared;
use super::transforms::Transform;
use crate::model::TableName;

/// The captured tables, as opposed to the outboxes.
#[derive(Default)]
pub struct TableSelection {
    include: Vec<String>,
    pub exclude: Vec<String>,
    /// Set if ExtractNewRecordState unwraps the rows: whether it keeps tombstones.
    unwrapped: Option<bool>,
}

impl TableSelection {
    pub fn add(
        &mut self,
        options: &mut Options,
        item: String,
        first_unwrapper: Option<&Transform>,
    ) {
        let unwrapped = match first_unwrapper {
            Some(Transform::Unwrap { tombstones }) => Some(*tombstones),
            _ => None,
        };
        if !self.include.is_empty() && unwrapped != self.unwrapped {
            let problem = "applies ExtractNewRecordState differently to different tables";
            options.refuse("transforms", problem, "split the connector in two");
        }
        self.unwrapped = unwrapped;
        self.include.push(item);
    }
}

pub fn translate(
    options: &mut Options,
    draft: &mut Draft,
    shared: &Shared,
    selection: &TableSelection,
    outboxes: &[(&TableName, &Router)],
) {
    let [included, excluded] =
        ["column.include.list", "column.exclude.list"].map(|it| lists::patterns(options, it));
    check_outbox_columns(options, outboxes, &included, &excluded);
    if selection.include.is_empty() {
        return;
    }
    if shared.skipped.iter().any(|operation| operation == "u" || operation == "d") {
        let fix = "the relay publishes every insert, update and delete of a table";
        options.refuse("skipped.operations", "has a value that is not supported", fix);
    }
    let items = |patterns: &[Pattern]| patterns.iter().map(Pattern::item).collect::<Vec<_>>();
    let section = draft.section("tables");
    section.list("include", &selection.include).list("exclude", &selection.exclude);
    section.list("include_columns", &items(&included)).list("exclude_columns", &items(&excluded));
    if let Some(publication) = shared.publication {
        section.text("publication", publication);
    }
    section.text("topic_prefix", shared.topic_prefix);
    section.text("existing_rows", if shared.snapshots { "takeover" } else { "skip" });
    let tombstones = options.flag("tombstones.on.delete").unwrap_or(true);
    section.plain("tombstones", selection.unwrapped.unwrap_or(tombstones));
    if selection.unwrapped.is_some() {
        section.text("record", "row");
    } else if !shared.skipped.iter().any(|operation| operation == "t") {
        section.plain("truncates", true);
    }
    // Routers and predicates match topics by their default names.
    let topic_mode = match shared.has_predicates || !outboxes.is_empty() {
        true => Vec::new(),
        false => modes::read(options, &[modes::TOPIC_OPTION]),
    };
    for mode in shared.type_modes.iter().chain(&shared.name_modes).chain(&topic_mode) {
        section.text(mode.key, mode.value);
    }
    if write_values(options, section, shared) {
        draft.note(
            "As in Debezium, a column of an unknown type is left out. tables.unknown_types = \
             \"text\" would publish it.",
        );
    }
}

/// Writes the value settings, and returns whether columns of unknown types are omitted.
fn write_values(options: &mut Options, section: &mut Section, shared: &Shared) -> bool {
    let (key, value) = (&shared.converters.key, &shared.converters.value);
    if value.format == Format::Text {
        let fix = "the relay can do the JSON and Avro converters";
        options.refuse(&value.option, "is not supported for a table's changes", fix);
    }
    section.text("format", value.format.into()).text("key_format", key.format.into());
    section.plain("replace_nulls", value.replaces_nulls).plain("debezium_quirks", true);
    let option = "unavailable.value.placeholder";
    match options.text(option) {
        Some(text) if text.starts_with("hex:") => options.refuse(option, "is in hex", "write text"),
        Some(text) => drop(section.text("unavailable_value", &text)),
        None => {}
    }
    options.allow_only("money.fraction.digits", &["2"]);
    options.allow_only("skip.messages.without.change", &["false"]);
    options.unsupported("message.key.columns", "the relay keys a table by its primary key");
    let omits = options.flag("include.unknown.datatypes") != Some(true);
    section.text("unknown_types", if omits { "omit" } else { "bytes" });
    omits
}

/// Refuses column lists that leave out a column that the EventRouter needs.
fn check_outbox_columns(
    options: &mut Options,
    outboxes: &[(&TableName, &Router)],
    included: &[Pattern],
    excluded: &[Pattern],
) {
    for (table, router) in outboxes {
        for column in &router.used_columns {
            let matches = |pattern: &Pattern| pattern.matches(&format!("{table}.{column}"));
            let option = match (excluded.iter().any(matches), included.iter().any(matches)) {
                (true, _) => "column.exclude.list",
                (_, false) if !included.is_empty() => "column.include.list",
                _ => continue,
            };
            let problem = "leaves out a column that the EventRouter names";
            options.refuse(option, problem, "remove that column from the router's options");
        }
    }
}
