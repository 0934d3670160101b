//! Finds the record that a broker refuses, by retrying each record of the refused batch alone.
//!
//! A broker refuses a whole batch, and that fails the producer, so this state outlives the term.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::model::{BadEvent, BadKind, Position};

/// How long a refusal is remembered. The `stop` policy keeps retrying the same event, and the topic
/// may have been fixed.
const VERDICT_LIFE: Duration = Duration::from_secs(60);

/// Identifies the source of a record. It stays the same when the source is read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Change(Position),
    ExistingRow {
        outbox: usize,
        row: u64,
    },
    /// A row of a table snapshot. `row` is a hash of its key, or of its number if it has no key.
    TableRow {
        table_oid: u32,
        row: u64,
    },
    Letter(i64),
    /// A checkpoint or a notice.
    Own,
}

impl Subject {
    /// Whether this is a snapshot's row. A snapshot may restart at its first row after a refusal.
    fn is_existing_row(self) -> bool {
        matches!(self, Subject::ExistingRow { .. } | Subject::TableRow { .. })
    }
}

enum Standing {
    /// The record was in a refused batch. `sent` is the hash of its content once it is sent alone.
    Suspected {
        sent: Option<u64>,
    },
    Refused {
        content: u64,
        reason: String,
        at: Instant,
    },
}

/// The records of refused batches: at most those in flight at the failures since the last success.
#[derive(Default)]
pub struct Suspects {
    standings: HashMap<Subject, Standing>,
    has_news: bool,
}

impl Suspects {
    /// Adds the records that the broker refused before the producer was dropped.
    pub fn accuse(&mut self, refusals: Vec<(Subject, String)>) {
        let was_alone = refusals.len() == 1;
        for (subject, reason) in
            refusals.into_iter().filter(|(subject, _)| *subject != Subject::Own)
        {
            let standing = match self.standings.get(&subject) {
                Some(&Standing::Suspected { sent: Some(content) }) if was_alone => {
                    Standing::Refused { content, reason, at: Instant::now() }
                }
                _ => Standing::Suspected { sent: None },
            };
            self.standings.insert(subject, standing);
            self.has_news = true;
        }
    }

    /// Whether the last term ended in a refusal. That is not an outage, and needs no long backoff.
    pub fn take_has_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Whether the event must be sent alone. Fails with the broker's reason if it was already
    /// refused when sent alone.
    pub fn must_go_alone(
        &mut self,
        subject: Subject,
        content: impl Hash,
    ) -> Result<bool, BadEvent> {
        if self.standings.is_empty() {
            return Ok(false);
        }
        let Some(standing) = self.standings.get_mut(&subject) else { return Ok(false) };
        // The content may have changed under the same id: a corrected dead letter, or another row.
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        let now = hasher.finish();
        match standing {
            Standing::Refused { content, reason, at }
                if *content == now
                    && (at.elapsed() < VERDICT_LIFE || subject.is_existing_row()) =>
            {
                Err(BadEvent::new(
                    BadKind::RecordRefused,
                    format!("the broker refused the record: {reason}"),
                ))
            }
            _ => {
                *standing = Standing::Suspected { sent: Some(now) };
                Ok(true)
            }
        }
    }

    /// Call once the item is published or dead-lettered. The refusal of a snapshot's row is kept,
    /// since the row may be read again.
    pub fn dismiss(&mut self, subject: Subject) {
        let is_needed_again = subject.is_existing_row()
            && matches!(self.standings.get(&subject), Some(Standing::Refused { .. }));
        if !is_needed_again {
            self.standings.remove(&subject);
        }
    }
}
