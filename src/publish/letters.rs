//! The dead letters that are open or still to be written, their notices and their log lines.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::model::{
    BATCH_LETTER_BYTES, BATCH_LETTERS, BadEvent, Event, Holds, NewLetter, ProducerRecord, TableName,
};

/// Fields are cut to this length, so that a notice fits its topic whatever the event contained.
const MAX_NOTICE_FIELD_BYTES: usize = 1024;
/// Ids are cut to this length in messages, since the application can write any length.
const MAX_ID_SHOWN: usize = 200;
const LOGGED_PER_INTERVAL: u32 = 10;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub struct Letters {
    pub holds: Holds,
    /// Shared with the request that writes them, and kept until that succeeds.
    unwritten: Rc<Vec<NewLetter>>,
    unwritten_bytes: usize,
}

impl Letters {
    pub fn new(holds: Holds) -> Self {
        Letters { holds, unwritten: Rc::default(), unwritten_bytes: 0 }
    }

    pub fn push(&mut self, letter: NewLetter) {
        self.holds.add(letter.ordering_key);
        self.unwritten_bytes += letter.bytes();
        Rc::make_mut(&mut self.unwritten).push(letter);
    }

    pub fn is_full(&self) -> bool {
        self.unwritten.len() >= BATCH_LETTERS || self.unwritten_bytes >= BATCH_LETTER_BYTES
    }

    pub fn unwritten(&self) -> Rc<Vec<NewLetter>> {
        self.unwritten.clone()
    }

    /// Call once `unwritten` is stored. No letter may have been pushed meanwhile.
    pub fn note_written(&mut self) {
        (self.unwritten, self.unwritten_bytes) = Default::default();
    }
}

/// Limits how many dead letters are logged.
pub struct LetterLog {
    interval_start: Instant,
    letters: u32,
}

impl LetterLog {
    pub fn new(now: Instant) -> Self {
        LetterLog { interval_start: now, letters: 0 }
    }

    pub(super) fn note(&mut self, event: &Event<'_>, bad: &BadEvent, now: Instant) {
        if now - self.interval_start > LOG_INTERVAL {
            *self = LetterLog::new(now);
        }
        self.letters = self.letters.saturating_add(1);
        if self.letters <= LOGGED_PER_INTERVAL {
            let (id, kind) = (shown_id(&event.id), bad.kind.name());
            tracing::warn!("event {id} is a dead letter ({kind}): {}", bad.reason);
        } else if self.letters == LOGGED_PER_INTERVAL + 1 {
            tracing::warn!(
                "more dead letters follow, and are not logged for a minute; `postrider dlq list` has all"
            );
        }
    }
}

pub(super) fn shown_id(id: &str) -> &str {
    &id[..id.floor_char_boundary(MAX_ID_SHOWN)]
}

/// Passes the notice of a dead letter to `send`.
pub(super) fn with_notice<T>(
    (relay, topic): (&str, &str),
    table: &TableName,
    event: &Event<'_>,
    bad: &BadEvent,
    send: impl FnOnce(&ProducerRecord<'_>) -> T,
) -> T {
    let (position, table) = (event.position.to_string(), table.to_string());
    let headers = [
        ("id", Some(&*event.id)),
        ("postrider.kind", Some(bad.kind.name())),
        ("postrider.reason", Some(&bad.reason)),
        ("postrider.relay", Some(relay)),
        ("postrider.outbox", Some(&table)),
        ("postrider.topic", Some(&event.topic)),
        ("postrider.key", event.key.as_deref()),
        ("postrider.type", event.event_type.as_deref()),
        ("postrider.position", Some(&position)),
    ]
    .map(|(name, text)| {
        (name, text.map(|text| &text[..text.floor_char_boundary(MAX_NOTICE_FIELD_BYTES)]))
    });
    send(&ProducerRecord {
        topic,
        partition: None,
        key: headers[0].1.map(str::as_bytes),
        // Not a tombstone, which a compacted topic would remove.
        value: Some(b"{}"),
        headers: &headers,
        timestamp_ms: None,
    })
}
