//! The options that apply to both outboxes and tables.

use super::converters::Converters;
use super::draft::Draft;
use super::modes::{self, Mode};
use super::options::Options;
use super::slot::Slot;

/// What the outboxes and the tables have in common.
pub struct Shared<'a> {
    /// `None` if it is filled in from elsewhere.
    pub topic_prefix: Option<&'a str>,
    pub slot: &'a Slot,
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
        topic_prefix: Option<&'a str>,
        slot: &'a Slot,
        has_predicates: bool,
    ) -> Self {
        Shared {
            has_predicates,
            topic_prefix,
            slot,
            snapshots: snapshots(options, draft) && slot.is_taken_over,
            skipped: skipped_operations(options),
            converters: Converters::read(options, draft),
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
    if options.peek("snapshot.mode") == Some("always") {
        draft.warn(
            "A restart of the relay takes no snapshot, unlike Debezium's snapshot.mode=always. \
             `postrider resend --table` takes one when you need it.",
        );
    }
    let modes = [
        ("initial", true),
        ("always", true),
        ("when_needed", true),
        ("exported", true),
        ("no_data", false),
        ("never", false),
        ("schema_only", false),
    ];
    let snapshots = options.choice("snapshot.mode", &modes).unwrap_or(true);
    let narrowing = ["snapshot.include.collection.list", "snapshot.select.statement.overrides"];
    // Publishing whole tables might show rows that these options hid.
    if let Some(option) = narrowing.into_iter().find(|it| snapshots && options.has(it)) {
        draft.warn(format!(
            "The relay snapshots whole tables, and {option} does not, so existing_rows is \"skip\". \
             A table that is added later gets no snapshot until you run `postrider resend --table`."
        ));
        return false;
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
