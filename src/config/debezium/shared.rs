//! The options that apply to both outboxes and tables.

use super::converters::Converters;
use super::draft::Draft;
use super::modes::{self, Mode};
use super::options::Options;

/// What the outboxes and the tables have in common.
pub struct Shared<'a> {
    pub topic_prefix: &'a str,
    /// `None` unless the slot is taken over.
    pub publication: Option<&'a str>,
    pub snapshots: bool,
    /// The operations that Debezium skips, as its one-letter codes.
    pub skipped: Vec<String>,
    pub converters: Converters,
    pub type_modes: Vec<Mode>,
    pub name_modes: Vec<Mode>,
    pub has_predicates: bool,
}

impl<'a> Shared<'a> {
    pub fn read(
        options: &mut Options,
        draft: &mut Draft,
        topic_prefix: &'a str,
        publication: Option<&'a str>,
    ) -> Self {
        Shared {
            has_predicates: options.has("predicates"),
            topic_prefix,
            publication,
            snapshots: snapshots(options, draft) && publication.is_some(),
            skipped: skipped_operations(options),
            converters: Converters::read(options),
            type_modes: modes::read(options, &modes::TYPE_OPTIONS),
            name_modes: modes::read(options, &modes::NAME_OPTIONS),
        }
    }
}

/// Whether a new slot starts with a snapshot of the existing rows.
fn snapshots(options: &mut Options, draft: &mut Draft) -> bool {
    const BY_OPTIONS: &str = "snapshot.mode.configuration.based.";
    if options.peek("snapshot.mode") == Some("configuration_based") {
        options.take("snapshot.mode");
        options.allow_only(&format!("{BY_OPTIONS}snapshot.data"), &["false"]);
        if options.flag(&format!("{BY_OPTIONS}start.stream")) != Some(true) {
            options.refuse(&format!("{BY_OPTIONS}start.stream"), "is off", "the relay streams");
        }
        return false;
    }
    if options.peek("snapshot.mode") == Some("when_needed") {
        draft.note(
            "If WAL is lost, the relay blocks and says so. Debezium's snapshot.mode would take a \
             new snapshot automatically.",
        );
    }
    let modes = [
        ("initial", true),
        ("when_needed", true),
        ("exported", true),
        ("no_data", false),
        ("never", false),
    ];
    let snapshots = options.choice("snapshot.mode", &modes).unwrap_or(true);
    if snapshots {
        for option in ["snapshot.include.collection.list", "snapshot.select.statement.overrides"] {
            let fix = "the relay snapshots whole tables; for a takeover, set snapshot.mode=no_data";
            options.unsupported(option, fix);
        }
    }
    snapshots
}

fn skipped_operations(options: &mut Options) -> Vec<String> {
    let option = "skipped.operations";
    if options.peek(option).is_none() {
        return vec!["t".into()];
    }
    let skipped: Vec<_> = options.list(option).iter().map(|it| it.to_lowercase()).collect();
    if !skipped.iter().all(|it| ["r", "u", "d", "t", "none"].contains(&it.as_str())) {
        options.refuse(
            option,
            "has a value that is not supported",
            "the relay never skips inserts",
        );
    }
    skipped
}
