//! What the leader asks the servers for, and their answers.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::state_change::FinishedLetter;
use crate::codec::WriterSpec;
use crate::model::{
    BadEvent, BadKind, CapturedTable, ColumnDefinition, Coverage, Failure, Fault, Gap, Holds,
    LastRecord, LetterRequest, Limits, Lsn, NewLetter, Position, Published, Relation, Route, Rows,
    Selection, Slot, StoredLetter, TablePast, TableSchema, XidSnapshot,
};
use crate::plan::{OutboxColumns, Removal, TablePlan};

/// A call to a server, for a component or for the Leader's own polling. Each gets one [`Answer`].
/// An outbox is given by its index.
pub enum Request {
    /// `selection` is `None` while the stream carries no captured tables.
    Route {
        relation: Relation,
        xid: u32,
        selection: Option<Rc<Selection>>,
        past: TablePast,
    },
    XidSnapshot,
    /// The column definitions for an outbox's resends.
    Definitions(usize),
    /// Looks up a key that is to be removed. The answer has the table's plan if no row has that
    /// key. `plan` is reused from an earlier removal.
    Removal {
        table: CapturedTable,
        plan: Option<Rc<TablePlan>>,
        removal: Removal,
    },
    Reread(RereadQuery),
    /// The last record of a topic that another producer may have written.
    LastRecord(String),
    /// Whether these transactions have ended. `None` means those that are writing now.
    Writers(Option<Vec<u32>>),
    Rows(RowQuery),
    /// Like `Rows`, while other items move on.
    Chunk(ChunkQuery),
    /// The columns for an outbox's dead letters.
    OutboxColumns(usize),
    Topic(TopicQuery),
    Schema(WriterSpec),
    Upload(Vec<u8>),
    Letters(LetterQuery),
    /// Whether this process still has the leader's lock.
    Lease,
    /// Whether the walsender has a reason to be silent.
    WalsenderIsBusy,
    /// Whether this process still has the slot. The answer is a `Lease`.
    Slot {
        checks_shutdown: bool,
    },
    CatalogScan(Published),
    /// The topics' partition counts. Each comes with whether it was missing.
    TopicPoll(Vec<(String, bool)>),
    /// A producer with the second transactional id, which is left in the `Lookups` if there is one.
    SecondProducer,
    Pause,
}

pub enum Answer {
    Route(Relation, Route, Vec<Gap>),
    XidSnapshot(XidSnapshot),
    Definitions(usize, Vec<ColumnDefinition>),
    Removal(Option<Rc<TablePlan>>),
    Reread(Result<Rows, Fault>),
    LastRecord(Result<LastRecord, Fault>),
    /// The transactions, and once they have ended, an LSN that follows them.
    Writers(Vec<u32>, Option<Lsn>),
    Rows(RowAnswer),
    Chunk(RowAnswer),
    OutboxColumns(usize, Result<(OutboxColumns, Vec<ColumnDefinition>), Fault>),
    Topic(String, Result<TopicAnswer, Failure>),
    Schema(Result<(), Failure>),
    Upload(Result<Vec<u8>, Fault>),
    LettersInserted,
    LettersClosed(Vec<FinishedLetter>),
    ReasonAt(Option<BadEvent>),
    HasOpenLetters(bool),
    ReplaysRequested(AutomaticReplay),
    /// All open dead letters, if the table has another count than we do.
    Recounted(Option<Holds>),
    LetterWork(LetterWork),
    FailuresRecorded(Vec<i64>),
    /// This process was the leader at that time or later.
    Lease {
        asked_ms: i64,
        /// Set if the slot was looked up.
        slot: Option<Slot>,
    },
    WalsenderIsBusy(bool),
    CatalogScan(Coverage, Selection),
    TopicPoll(Result<Vec<(String, Option<usize>)>, Fault>),
    IsPaused(bool),
    SecondProducer,
}

/// Reads some columns of the row with this key, once transaction `xid` is visible.
pub struct RereadQuery {
    pub table: CapturedTable,
    pub table_schema: TableSchema,
    pub key: Vec<String>,
    pub columns: Vec<String>,
    pub xid: u32,
}

pub enum RowQuery {
    /// Starts on an outbox, in the snapshot that the leader began with.
    Outbox {
        index: usize,
        relation: Relation,
    },
    /// Starts on a table, in the snapshot that the leader began with.
    Table {
        table: CapturedTable,
        member: Option<u32>,
    },
    /// Continues the query that is running.
    More,
    /// Prepares an incremental snapshot of the table with this OID.
    Writers(u32),
    Chunk(ChunkQuery),
}

pub struct ChunkQuery {
    pub table: CapturedTable,
    pub member: Option<u32>,
    /// The last chunk's plan, for use if the table's schema is the same.
    pub plan: Option<Rc<TablePlan>>,
    pub after: Vec<String>,
    /// `None` reads a table that has no key, in one query.
    pub limit: Option<usize>,
    /// Transactions that the chunk must see. Those in `published` are about to become visible.
    pub writers: Vec<u32>,
    pub published: Vec<u32>,
}

impl ChunkQuery {
    pub fn is_visible_in(&self, xid_snapshot: &XidSnapshot) -> bool {
        xid_snapshot.sees_all(&self.writers) && xid_snapshot.sees_all(&self.published)
    }
}

pub enum RowAnswer {
    Opened {
        plan: Rc<TablePlan>,
        xid_snapshot: XidSnapshot,
        rows: Rows,
    },
    More(Rows),
    /// With the LSN that the stream must reach before the first chunk.
    Writers(Vec<u32>, XidSnapshot, Lsn),
    /// The table cannot be read just now. The text completes "waits for …".
    /// The snapshot, if one was taken, shows which writers no longer need to be awaited.
    Deferred(&'static str, Option<XidSnapshot>),
    /// The table cannot be read until something is fixed.
    Blocked(Fault),
}

pub struct TopicQuery {
    pub topic: String,
    pub was_missing: bool,
    /// Whether an earlier leader may have left a transaction open on it.
    pub checks_transactions: bool,
    /// Whether to create it if it is missing.
    pub creates: bool,
    /// Whether to list the topics if it is missing, which saves a lookup for each of many others.
    pub lists: bool,
}

pub enum TopicAnswer {
    Found {
        partitions: usize,
        limits: Limits,
    },
    /// With the topics that exist, if those were asked for.
    Missing(Option<BTreeMap<String, usize>>),
    HasOpenTransaction,
}

pub enum LetterQuery {
    Insert(Rc<Vec<NewLetter>>),
    /// All were finished in the same way.
    Close(Vec<FinishedLetter>),
    ReasonAt(Position),
    HasOpen {
        topic: String,
        before: Position,
    },
    RequestReplays(AutomaticReplay),
    Recount {
        known: u64,
        read: Position,
    },
    Work {
        before: Position,
    },
    RecordFailures {
        failed: Vec<(i64, BadEvent)>,
        answered: Vec<LetterRequest>,
    },
}

/// A replay that the relay requests itself, because the cause of some dead letters may be gone.
#[derive(Clone, PartialEq, Eq)]
pub struct AutomaticReplay {
    pub kinds: &'static [BadKind],
    /// `None` means all topics.
    pub topic: Option<String>,
}

impl AutomaticReplay {
    pub const NEW_SCHEMA: Self = AutomaticReplay { kinds: &BadKind::AWAITING_SCHEMA, topic: None };
    /// Held letters that are first for their ordering key, as when someone deletes the one before.
    pub const NO_LONGER_HELD: Self = AutomaticReplay { kinds: &[BadKind::Held], topic: None };

    pub fn new_topic(topic: String) -> Self {
        AutomaticReplay { kinds: &[BadKind::MissingTopic], topic: Some(topic) }
    }
}

/// One page of operators' requests: discards, or else replays with their dead letters.
#[derive(Default)]
pub struct LetterWork {
    pub discards: Vec<LetterRequest>,
    pub replays: Vec<LetterRequest>,
    pub letters: Vec<StoredLetter>,
}
