//! A dead letter as it is written to the table, and as it is read back.

use std::borrow::Cow;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde_json::{Map, Value};

use super::{BadEvent, BadKind, Event, Fault, OrderingKey, Position, TableName, counted};

/// Limits on the dead letters that are buffered for writing, and on those read at once for a replay.
pub const BATCH_LETTERS: usize = 1000;
pub const BATCH_LETTER_BYTES: usize = 4 << 20;
const MAX_REASON_CHARS: usize = 2000;
/// The only column of a dead letter whose content has been erased.
pub const ERASED_COLUMN: &str = "postrider.erased";

/// What differs between two reasons with one cause: an index, an offset, a size or a schema's id.
/// Each match is replaced by its groups. PostgreSQL reads the pattern too.
pub const CAUSE_PATTERN: &str =
    r"(\[)[0-9]+(\])| at byte [0-9]+| \(schema [0-9]+ of subject [^)]*\)| \([0-9]+ bytes\)";

pub fn cause_of(reason: &str) -> Cow<'_, str> {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(CAUSE_PATTERN).expect("the pattern is valid"));
    PATTERN.replace_all(reason, "$1$2")
}

/// The warning that `status`, `doctor` and the status page give of open dead letters.
pub fn open_letters(open: u64) -> Option<Fault> {
    (open > 0).then(|| {
        Fault::failed(format!(
            "{} {} open",
            counted(open, "dead letter"),
            if open == 1 { "is" } else { "are" }
        ))
        .why("Kafka lacks those events until they are replayed.")
        .fix("`postrider dlq summary` says why; fix the cause and run `postrider dlq replay --all`")
    })
}

/// A dead letter to be written. It keeps the whole row, not only the event, so that a replay can
/// correct any column.
#[derive(Clone)]
pub struct NewLetter {
    pub position: Position,
    pub ordering_key: OrderingKey,
    pub event_id: String,
    pub topic: String,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub outbox: String,
    pub commit_time_ms: i64,
    pub columns: String,
    pub payload: Option<Vec<u8>>,
    pub kind: BadKind,
    pub reason: String,
}

impl NewLetter {
    /// `columns` are the row's columns without the payload.
    pub fn new<'a>(
        event: &Event<'_>,
        bad: &BadEvent,
        ordering_key: OrderingKey,
        outbox: &TableName,
        columns: impl Iterator<Item = (&'a str, Option<&'a str>)>,
        commit_time_ms: i64,
    ) -> Self {
        // Written from the borrowed values, since one can have hundreds of megabytes.
        let columns = IndexMap::<_, _>::from_iter(columns);
        // A logical message's text was never a column value, and may contain characters that
        // PostgreSQL cannot store.
        let text =
            |text: &str| if event.message.is_some() { escape_to_ascii(text) } else { text.into() };
        NewLetter {
            position: event.position,
            ordering_key,
            event_id: text(&event.id),
            topic: escape_to_ascii(&event.topic),
            key: event.key.as_deref().map(text),
            event_type: event.event_type.as_deref().map(text),
            outbox: outbox.to_string(),
            commit_time_ms,
            columns: serde_json::to_string(&columns).expect("the keys are text"),
            payload: event.message.or(event.payload.as_deref()).map(<[u8]>::to_vec),
            kind: bad.kind,
            reason: escape_to_ascii(&bad.reason),
        }
    }

    pub fn bytes(&self) -> usize {
        let texts = [&self.event_id, &self.topic, &self.columns, &self.reason];
        let texts = texts.into_iter().chain(&self.key).chain(&self.event_type);
        texts.map(String::len).sum::<usize>() + self.payload.as_ref().map_or(0, Vec::len)
    }
}

/// Truncates text and escapes it to ASCII, which is valid in every database encoding. Text from
/// outside the database may not be, and a dead letter that cannot be written stops the stream.
pub fn escape_to_ascii(text: &str) -> String {
    let mut stored = String::new();
    for character in text.chars().take(MAX_REASON_CHARS) {
        if character == ' ' || character.is_ascii_graphic() {
            stored.push(character);
        } else {
            stored.extend(character.escape_default());
        }
    }
    stored
}

/// An open dead letter, with its corrections applied.
pub struct StoredLetter {
    pub number: i64,
    pub position: Position,
    pub ordering_key: OrderingKey,
    pub event_id: String,
    pub outbox: String,
    pub commit_time_ms: i64,
    pub columns: Map<String, Value>,
    pub payload: Option<Vec<u8>>,
    pub has_corrected_payload: bool,
    pub corrected_columns: Vec<String>,
}

/// A replay or discard request on a dead letter, at the revision that was read.
#[derive(Clone, Copy)]
pub struct LetterRequest {
    pub number: i64,
    pub ordering_key: OrderingKey,
    pub revision: i32,
}

/// One batch of pending requests.
#[derive(Default)]
pub struct RequestBatch {
    pub discards: Vec<LetterRequest>,
    pub replays: Vec<LetterRequest>,
}

/// How a dead letter is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClosedAs {
    Replayed,
    Discarded,
}

impl ClosedAs {
    /// Stored with the dead letter, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            ClosedAs::Replayed => "replayed",
            ClosedAs::Discarded => "discarded",
        }
    }
}
