//! The changes to the checkpoint that a source can ask for.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    Checkpoint, ClosedAs, Divergence, FormerDefinitions, Gap, Lsn, OrderingKey, SnapshotProgress,
    StreamOptions, Suspension, TableState, Unpublished,
};

pub enum StateChange {
    Gap(Gap),
    Tables(Box<TableUpdate>),
    Diverged {
        table: String,
        divergence: Divergence,
    },
    /// `has_skipped` says that the first change has already been skipped.
    Suspended {
        table: String,
        suspension: Suspension,
        has_skipped: bool,
    },
    Resumed {
        table: String,
    },
    StaleKeysRemoved {
        table: String,
        since: Lsn,
    },
    SnapshotRestarted {
        table: String,
        fresh: SnapshotProgress,
    },
    SecondPassDue {
        table: String,
    },
    CursorMoved {
        table: String,
        progress: SnapshotProgress,
    },
    SnapshotFinished {
        table: String,
        rows: u64,
    },
    OutboxRead {
        table: String,
        rows: u64,
    },
    TransactionBegun(Lsn),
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
                | StateChange::Diverged { .. }
                | StateChange::Suspended { .. }
                | StateChange::Resumed { .. }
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
    pub suspended: BTreeMap<String, Suspension>,
    pub diverged: BTreeMap<String, BTreeSet<Divergence>>,
    pub former: FormerDefinitions,
    /// The tables whose snapshot was restarted or abandoned.
    pub restarted: Vec<String>,
}

impl TableUpdate {
    /// Returns the `restarted` tables.
    pub fn apply_to(self, checkpoint: &mut Checkpoint) -> Vec<String> {
        (checkpoint.tables, checkpoint.unpublished) = (self.states, self.unpublished);
        (checkpoint.suspended, checkpoint.diverged) = (self.suspended, self.diverged);
        checkpoint.former = self.former;
        self.restarted
    }
}

/// A dead letter that has been replayed or discarded, and is still to be closed.
#[derive(Clone, Copy)]
pub struct FinishedLetter {
    pub number: i64,
    pub ordering_key: OrderingKey,
    pub how: ClosedAs,
}
