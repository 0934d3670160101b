//! Finding the record that a broker refuses. It refuses a whole batch, and that ends the producer,
//! so what was learnt has to outlive the session.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::model::{BadEvent, BadKind, Position};

/// Under the `stop` policy the same event is tried again and again, and the topic may be mended.
const VERDICT_LIFE: Duration = Duration::from_secs(60);

/// What a record was made from, in a form that is the same when it is read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Change(Position),
    ExistingRow {
        outbox: usize,
        row: u64,
    },
    /// Of a snapshot. `row` is a digest of its key, or without one of its number.
    TableRow {
        table_oid: u32,
        row: u64,
    },
    Letter(i64),
    /// A checkpoint or a notice.
    Own,
}

impl Subject {
    /// These may be read from the first again after each refusal.
    fn is_existing_row(self) -> bool {
        matches!(self, Subject::ExistingRow { .. } | Subject::TableRow { .. })
    }
}

enum Standing {
    /// It was in a refused batch. `sent` tells what it held when it was then sent alone.
    Suspected {
        sent: Option<u64>,
    },
    Refused {
        content: u64,
        reason: String,
        at: Instant,
    },
}

/// Holds no more than the records that were in flight at the failures since the last success.
#[derive(Default)]
pub struct Suspects {
    standings: HashMap<Subject, Standing>,
    has_news: bool,
}

impl Suspects {
    /// Takes in the records that the broker refused before the producer ended.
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

    /// Whether the last session ended in a refusal, which is no outage and needs no long pause.
    pub fn take_has_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Whether the event must be sent alone, or the broker's reason if it was refused so.
    pub fn must_go_alone(
        &mut self,
        subject: Subject,
        content: impl Hash,
    ) -> Result<bool, BadEvent> {
        if self.standings.is_empty() {
            return Ok(false);
        }
        let Some(standing) = self.standings.get_mut(&subject) else { return Ok(false) };
        // The same subject may hold something else by now: a corrected letter, or another row.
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

    /// The subject is published or is a dead letter.
    pub fn dismiss(&mut self, subject: Subject) {
        let is_needed_again = subject.is_existing_row()
            && matches!(self.standings.get(&subject), Some(Standing::Refused { .. }));
        if !is_needed_again {
            self.standings.remove(&subject);
        }
    }
}
