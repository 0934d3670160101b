//! Finds the record that a broker refuses, by retrying each record of the refused batch alone.
//!
//! A broker refuses a whole batch, and that fails the producer, so this state outlives the term.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::item::ItemId;
use crate::model::{BadEvent, BadKind};

/// How long a refusal is remembered. The `stop` policy keeps retrying the same event, and the topic
/// may have been fixed.
const REFUSAL_TTL: Duration = Duration::from_secs(60);

/// Whether the item is a snapshot's row. A snapshot may restart at its first row after a refusal.
fn is_existing_row(item_id: ItemId) -> bool {
    matches!(item_id, ItemId::ExistingRow { .. } | ItemId::TableRow { .. })
}

enum RecordState {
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
pub struct RejectedRecords {
    states: HashMap<ItemId, RecordState>,
    has_new_refusals: bool,
}

impl RejectedRecords {
    /// Adds the records that the broker refused before the producer was dropped.
    pub fn add_refusals(&mut self, refusals: Vec<(ItemId, String)>, now: Instant) {
        let was_alone = refusals.len() == 1;
        for (item_id, reason) in
            refusals.into_iter().filter(|(item_id, _)| *item_id != ItemId::Internal)
        {
            let state = match self.states.get(&item_id) {
                Some(&RecordState::Suspected { sent: Some(content) }) if was_alone => {
                    RecordState::Refused { content, reason, at: now }
                }
                _ => RecordState::Suspected { sent: None },
            };
            self.states.insert(item_id, state);
            self.has_new_refusals = true;
        }
    }

    /// Whether the last term ended in a refusal. That is not an outage, and needs no long backoff.
    pub fn take_has_new_refusals(&mut self) -> bool {
        std::mem::take(&mut self.has_new_refusals)
    }

    /// Whether the event must be sent alone. Fails with the broker's reason if it was already
    /// refused when sent alone.
    pub fn must_send_alone(
        &mut self,
        item_id: ItemId,
        content: impl Hash,
        now: Instant,
    ) -> Result<bool, BadEvent> {
        if self.states.is_empty() {
            return Ok(false);
        }
        let Some(state) = self.states.get_mut(&item_id) else { return Ok(false) };
        // The content may have changed under the same id: a corrected dead letter, or another row.
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        let current_hash = hasher.finish();
        match state {
            RecordState::Refused { content, reason, at }
                if *content == current_hash
                    && (now - *at < REFUSAL_TTL || is_existing_row(item_id)) =>
            {
                Err(BadEvent::new(
                    BadKind::RecordRefused,
                    format!("the broker refused the record: {reason}"),
                ))
            }
            _ => {
                *state = RecordState::Suspected { sent: Some(current_hash) };
                Ok(true)
            }
        }
    }

    /// Call once the item is published or dead-lettered. The refusal of a snapshot's row is kept,
    /// since the row may be read again.
    pub fn forget(&mut self, item_id: ItemId) {
        let is_needed_again = is_existing_row(item_id)
            && matches!(self.states.get(&item_id), Some(RecordState::Refused { .. }));
        if !is_needed_again {
            self.states.remove(&item_id);
        }
    }
}
