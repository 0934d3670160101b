//! The changes to the checkpoint that a source can ask for.

use std::collections::BTreeMap;

use crate::model::{
    ClosedAs, Gap, OrderingKey, SnapshotProgress, StreamOptions, TableState, Unpublished,
};

pub enum StateChange {
    Gap(Gap),
    Tables(Box<TableUpdate>),
    SnapshotRestarted { table: String, fresh: SnapshotProgress },
    SecondPassDue { table: String },
    CursorMoved { table: String, progress: SnapshotProgress },
    SnapshotFinished { table: String, rows: u64 },
    OutboxRead { table: String },
    LetterFinished(FinishedLetter),
    StreamOptions(StreamOptions),
}

impl StateChange {
    /// Whether the change is true only once every record that was sent before it is confirmed. The
    /// others add work or a warning, which is safe at any time.
    pub fn depends_on_records(&self) -> bool {
        !matches!(
            self,
            StateChange::Gap(_)
                | StateChange::Tables(_)
                | StateChange::SnapshotRestarted { .. }
                | StateChange::SecondPassDue { .. }
        )
    }
}

/// The tables' states after a catalog scan.
pub struct TableUpdate {
    pub states: BTreeMap<String, TableState>,
    /// With any gaps that the scan has shown.
    pub unpublished: Unpublished,
    /// The tables whose snapshot was restarted or abandoned.
    pub restarted: Vec<String>,
}

/// A dead letter that has been replayed or discarded, and is still to be closed.
#[derive(Clone, Copy)]
pub struct FinishedLetter {
    pub number: i64,
    pub ordering_key: OrderingKey,
    pub how: ClosedAs,
}
