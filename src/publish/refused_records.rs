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

struct Refusal {
    /// The content may change under the same id: a corrected dead letter, or another row.
    content_hash: u64,
    reason: String,
    at: Instant,
}

/// The records of refused batches: at most those in flight at the failures since the last success,
/// and the refused rows of snapshots.
#[derive(Default)]
pub struct RefusedRecords {
    /// Records of a refused batch, each with the hash of its content once it is sent alone.
    suspected: HashMap<ItemId, Option<u64>>,
    /// Records that were refused when sent alone.
    refused: HashMap<ItemId, Refusal>,
    has_new_refusals: bool,
}

impl RefusedRecords {
    /// Adds the records that the broker refused before the producer was dropped.
    pub fn add_refusals(&mut self, refusals: Vec<(ItemId, String)>, now: Instant) {
        let was_alone = refusals.len() == 1;
        for (item_id, reason) in
            refusals.into_iter().filter(|(item_id, _)| *item_id != ItemId::Internal)
        {
            match self.suspected.remove(&item_id) {
                Some(Some(content_hash)) if was_alone => {
                    self.refused.insert(item_id, Refusal { content_hash, reason, at: now });
                }
                _ => {
                    self.suspected.insert(item_id, None);
                }
            }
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
        let refusal = self.refused.get(&item_id);
        if refusal.is_none() && !self.suspected.contains_key(&item_id) {
            return Ok(false);
        }
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        let content_hash = hasher.finish();
        let still_holds = |it: &&Refusal| {
            it.content_hash == content_hash
                && (now - it.at < REFUSAL_TTL || is_existing_row(item_id))
        };
        if let Some(Refusal { reason, .. }) = refusal.filter(still_holds) {
            let reason = format!("the broker refused the record: {reason}");
            return Err(BadEvent::new(BadKind::RecordRefused, reason));
        }
        self.suspected.insert(item_id, Some(content_hash));
        Ok(true)
    }

    /// Call once the item is published or dead-lettered. A refusal is kept if a snapshot may come
    /// across it again: otherwise two refused rows would restart the snapshot for each other.
    pub fn forget(&mut self, item_id: ItemId) {
        self.suspected.remove(&item_id);
        if !is_existing_row(item_id) && !matches!(item_id, ItemId::ExistingRowLetter(_)) {
            self.refused.remove(&item_id);
        }
    }
}
