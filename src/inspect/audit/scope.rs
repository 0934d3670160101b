//! What an audit covers, and how far it has got.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::mpsc::Sender;

use super::surplus::KeyRemoval;
use crate::outbox::Selection;

pub struct Scope {
    pub selection: Selection,
    /// How long to wait for a running relay to get past the rows.
    pub timeout: Duration,
    pub max_listed: usize,
    /// The captured tables to audit. Empty means all of them, and the outboxes too.
    pub tables: Vec<String>,
    /// The maximum number of a table's keys in memory at one time.
    pub max_keys: usize,
    /// Gets all of the tables' removals, in batches. Without it a report keeps the first batch.
    pub removals: Option<Sender<Vec<KeyRemoval>>>,
}

/// Counters for a progress display.
#[derive(Default)]
pub struct Progress {
    pub rows: AtomicU64,
    pub records: AtomicU64,
}
