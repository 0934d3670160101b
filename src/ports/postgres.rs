//! The ports to PostgreSQL.

use std::sync::Mutex;

use bytes::Bytes;

use super::letters::DeadLetterStore;
use crate::config::Outbox;
use crate::model::{
    CapturedTable, Checkpoint, ColumnDefinition, Coverage, Durable, Exclusions, Fault, Gap,
    KeyRange, LeaderPids, Lsn, Pause, Published, Relation, Route, Rows, Selection, Server, Slot,
    StreamOptions, TablePast, TableSchema, XidSnapshot,
};
use crate::plan::{OutboxColumns, TablePlan};

/// What a leader's start has found or created.
pub struct Provisioned {
    pub selection: Selection,
    pub coverage: Coverage,
    pub has_letter_tables: bool,
}

pub struct RouteQuery<'a> {
    /// The table as the stream describes it, in transaction `xid`.
    pub relation: &'a Relation,
    pub xid: u32,
    pub outboxes: &'a [Relation],
    /// The result of the last catalog scan. `None` while the stream carries no captured tables.
    pub captured: Option<&'a [CapturedTable]>,
    pub past: &'a TablePast,
    pub exclusions: &'a Mutex<Exclusions>,
}

/// An SQL connection: the slot, the publications and the tables' definitions.
pub trait Catalog: RowReader {
    type Replication: Replication;
    type Letters: DeadLetterStore;
    type Retention: Retention;

    async fn check_server(&self) -> Result<(), Fault>;

    /// Opens a replication connection and takes the leader's lock. `None` if another process has it.
    async fn lock(&self) -> Result<Option<(Self::Replication, Server)>, Fault>;

    /// Whether this server process still has the lock.
    async fn is_locked_by(&self, holder: i32) -> Result<bool, Fault>;

    async fn slot(&self) -> Result<Option<Slot>, Fault>;

    /// Says who holds the slot. It has a fix if that is no process of the relay.
    async fn slot_holder(&self) -> Result<Fault, Fault>;

    async fn pause(&self) -> Result<Option<Pause>, Fault>;

    async fn slot_has_been_read(&self) -> Result<bool, Fault>;

    /// Fails unless the slot may be created now. Returns whether it is to be a failover slot.
    async fn check_may_create_slot(&self) -> Result<bool, Fault>;

    /// Whether the walsender is decoding, and so has a reason to send nothing.
    async fn walsender_is_busy(&self, holder: i32) -> Result<bool, Fault>;

    async fn check_not_shutting_down(&self) -> Result<(), Fault>;

    /// Fails if the configuration has turned off an outbox, perhaps by accident.
    async fn check_outboxes_kept(&self, last: &Checkpoint) -> Result<(), Fault>;

    /// Call at a first start. Blocks if the relay may be a renamed one with unfinished work, and
    /// returns whether it has led under its own name before.
    async fn check_predecessors(&self) -> Result<bool, Fault>;

    /// Describes each outbox's table.
    async fn outbox_tables(&self, has_begun: bool) -> Result<Vec<Relation>, Fault>;

    /// The outboxes whose existing rows are published when the slot is created.
    async fn outboxes_to_read(&self) -> Result<Vec<String>, Fault>;

    /// The stream options for a slot that something else created.
    async fn adopted_stream_options(&self, wanted: &StreamOptions) -> Result<StreamOptions, Fault>;

    /// Creates the publications and the relay's tables, unless `last` shows that they were in use
    /// and are gone. `are_tables_in_use` says so of the captured tables' publication.
    async fn provision(
        &self,
        last: &Checkpoint,
        are_tables_in_use: bool,
        exclusions: &Mutex<Exclusions>,
    ) -> Result<Provisioned, Fault>;

    /// Checks the publications again, and adds new tables to theirs.
    async fn scan(
        &self,
        exclusions: &Mutex<Exclusions>,
        published: &Published,
    ) -> Result<(Coverage, Selection), Fault>;

    /// Decides how the relation's rows are published. If it cannot be identified, also returns a
    /// gap for each table that its rows may belong to.
    async fn route(&self, query: RouteQuery<'_>) -> Result<(Route, Vec<Gap>), Fault>;

    /// Replaces the relation's domains by their base types, and returns the column definitions that
    /// the outbox's plan needs.
    async fn resolve_types(
        &self,
        outbox: &Outbox,
        relation: &mut Relation,
    ) -> Result<Vec<ColumnDefinition>, Fault>;

    /// The column definitions for a row of the outbox that was stored as text.
    async fn current_definitions(&self, outbox: &Outbox) -> Result<Vec<ColumnDefinition>, Fault>;

    async fn outbox_columns(&self, outbox: &Outbox) -> Result<OutboxColumns, Fault>;

    /// The dead-letter table's write count for this checkpoint's lineage.
    async fn letter_writes(&self, checkpoint: &Checkpoint) -> Result<i64, Fault>;

    /// Fences earlier leaders off the dead-letter table. Then closes the dead letters that the
    /// checkpoint lists as replayed, and deletes those of existing rows that will be read again.
    async fn claim_letters(&self, holder: i32, last: &Checkpoint) -> Result<Self::Letters, Fault>;

    /// Starts removing old outbox rows. `None` unless an outbox has a retention.
    fn start_retention(&self, holder: i32, checkpoint: &Checkpoint) -> Option<Self::Retention>;
}

/// A background task, which stops when this is dropped.
pub trait Retention {
    /// Gives the task the leader's checkpoint, for its pending tables and gaps.
    fn note(&self, checkpoint: &Checkpoint);
}

/// Rows of a captured table, in key order.
#[derive(Clone, Copy)]
pub struct TableQuery<'a> {
    pub table: &'a CapturedTable,
    /// The partition or child to read. `None` is the whole table.
    pub member: Option<u32>,
    /// Columns that the plan does not use are returned as NULL, so that they need no grant.
    pub plan: &'a TablePlan,
    pub range: KeyRange<'a>,
}

impl<'a> TableQuery<'a> {
    pub fn table_schema(&self) -> &'a TableSchema {
        self.plan.table_schema().expect("the plan is a captured table's")
    }
}

/// An SQL connection: rows, and which transactions they include.
pub trait RowReader: Sized + 'static {
    type Rows: RowStream;

    /// Whether the stream, and the connections from `another`, are a replica's. Known once the
    /// leader's lock is taken.
    fn reads_replica(&self) -> bool;

    /// Waits until the replica, if one is read, has all that has been committed so far.
    async fn await_replica(&self) -> Result<(), Fault>;

    /// Opens a connection to the server that the stream comes from.
    async fn another(&self) -> Result<Self, Fault>;

    /// Like `another`, for reads that fail with a lock timeout instead of waiting.
    async fn another_for_chunks(&self) -> Result<Self, Fault>;

    /// Begins a transaction that sees the snapshot which was `exported`, or else a new one.
    async fn begin(&self, exported: Option<&str>) -> Result<(), Fault>;

    /// Returns a name for the open transaction's snapshot.
    async fn export_snapshot(&self) -> Result<String, Fault>;

    /// Does not wait for the answer. A failure shows in the next call.
    async fn end(&self) -> Result<(), Fault>;

    /// The snapshot of the open transaction, or else a new one. Waits briefly for the `awaited`
    /// transactions to end first.
    async fn xid_snapshot(&self, awaited: &[u32]) -> Result<XidSnapshot, Fault>;

    /// The open transactions that have written to the table, or with `None` to any table.
    async fn writers(&self, table_oid: Option<u32>) -> Result<Vec<u32>, Fault>;

    /// Gets the WAL flushed up to `lsn`, so that the stream can reach it. Call outside a
    /// transaction.
    async fn flush_wal(&self, lsn: Lsn) -> Result<(), Fault>;

    async fn has_rows(&self, outbox: &Outbox) -> Result<bool, Fault>;

    /// From the statistics of the table with this OID and of its partitions. Zero if there are none.
    async fn estimated_rows(&self, table_oid: u32) -> Result<u64, Fault>;

    /// An outbox's rows, oldest first.
    async fn outbox_rows(&self, outbox: &Outbox, relation: &Relation) -> Result<Self::Rows, Fault>;

    /// Locks the table against rewrites until the transaction ends, and returns whether it has
    /// rows. `None` if it was rewritten or replaced after the snapshot.
    async fn lock_table(
        &self,
        table: &CapturedTable,
        member: Option<u32>,
    ) -> Result<Option<bool>, Fault>;

    /// `None` if the table is gone, or one of its columns has changed since the catalog scan.
    async fn table_schema(&self, table: &CapturedTable) -> Result<Option<TableSchema>, Fault>;

    async fn table_rows(&self, query: TableQuery<'_>) -> Result<Self::Rows, Fault>;

    /// Does `begin`, `xid_snapshot`, `lock_table`, `table_schema` and `table_rows` in one round
    /// trip. Call it with the plan of this connection's last chunk. `None` if the table has changed.
    async fn begin_next_chunk(
        &self,
        query: TableQuery<'_>,
    ) -> Result<Option<(XidSnapshot, Self::Rows)>, Fault>;

    /// The key of each `nth` of the query's rows, whatever its range.
    async fn every_nth_key(&self, query: TableQuery<'_>, nth: usize) -> Result<Self::Rows, Fault>;

    /// The row that has this key, with only the values of the key and of the `wanted` columns.
    async fn find_row(
        &self,
        table: &CapturedTable,
        table_schema: &TableSchema,
        key: &[String],
        wanted: &[String],
    ) -> Result<Rows, Fault>;
}

pub trait RowStream {
    /// Waits for rows until they reach `max_bytes` or the query ends.
    async fn next_rows(&mut self, max_bytes: usize) -> Result<Rows, Fault>;
}

/// A replication connection, with the leader's lock.
pub trait Replication {
    type Stream: ChangeStream;

    fn pids(&self) -> LeaderPids;

    /// Creates the slot and returns the name of its exported snapshot, which sees exactly what the
    /// slot will not send and lasts until the next command. Waits for open transactions, with no
    /// timeout.
    async fn create_slot(&mut self, slot: &str, failover: bool) -> Result<String, Fault>;

    /// Streams each transaction that commits at or after both `from` and the slot's position.
    /// `None` means that another process holds the slot.
    async fn start(
        self,
        slot: &str,
        stream_options: &StreamOptions,
        from: Lsn,
    ) -> Result<Option<Self::Stream>, Fault>;
}

/// Why a stream ended.
pub enum StreamError {
    /// The server cannot decode the next change, and a retry would fail too.
    Unreadable(String),
    Fault(Fault),
}

/// A running replication stream. It sends status updates on its own, even while it is not read.
pub trait ChangeStream {
    /// The next frame that has already been read from the socket.
    fn next_frame(&mut self) -> Result<Option<Bytes>, StreamError>;

    /// Waits for more bytes. Cancel-safe.
    async fn fill(&mut self) -> Result<(), Fault>;

    /// Reads available bytes without waiting, up to a limit. Returns whether there were any.
    fn try_read(&mut self) -> Result<bool, Fault>;

    /// Whether the last read took all that had arrived.
    fn is_drained(&self) -> bool;

    /// Lets the server discard the WAL before `position`.
    fn confirm(&self, position: Durable);

    fn send_status_update(&self);

    /// Ends the stream, and so frees the slot and lets the server shut down.
    fn disconnect(&self);

    /// Sends a final status update. Waits briefly for the server to read it and release the slot.
    async fn close(self);
}
