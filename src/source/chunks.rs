//! Keeps the chunks of an incremental snapshot in order with the stream.
//!
//! Each chunk is read in its own transaction snapshot, and is kept until the stream has passed that
//! snapshot, so that its rows follow every change that they contain. If a newer change to one of
//! them arrives first, that row is published just before the change. So a key's records never go
//! back in time, and nothing is written to the database. While a chunk is being read, the stream
//! continues up to the table's next change.

use std::collections::HashMap;

use crate::model::{Change, Lsn, Rows, TableSchema, XidSnapshot};
use crate::plan::changes::key_text;

/// The size limit of a chunk. Its last row may exceed it.
pub const CHUNK_BYTES: usize = 4 << 20;
/// The rows of one long query are passed on in batches of this size.
pub const BATCH_BYTES: usize = 64 << 10;
const FIRST_CHUNK_ROWS: usize = 32;
/// Past this many tracked xids, it is cheaper to ask the server which transactions are writing.
const MAX_AWAITED_XIDS: usize = 100_000;

pub struct Chunks {
    /// Transactions that may have written before the table was in the publication, or whose changes
    /// an earlier leader published. A chunk must see them.
    pub writers: Vec<u32>,
    /// Transactions whose changes this leader has published. A chunk must see them too.
    pub published: Vec<u32>,
    /// The last chunk's snapshot.
    xid_snapshot: XidSnapshot,
    /// The LSN that the stream must reach before the snapshot continues.
    pub awaited_lsn: Lsn,
    /// How many rows to ask for next.
    pub limit: usize,
    /// The chunk's rows that are not yet published, by key. Built when a change first needs it.
    unpublished: Option<HashMap<String, usize>>,
}

impl Chunks {
    pub fn new(writers: Vec<u32>, xid_snapshot: XidSnapshot, awaited_lsn: Lsn) -> Self {
        Chunks {
            writers,
            published: Vec::new(),
            awaited_lsn,
            xid_snapshot,
            limit: FIRST_CHUNK_ROWS,
            unpublished: None,
        }
    }

    /// Takes a new chunk, and corrects whether it is the table's last.
    pub fn note_chunk(&mut self, rows: &mut Rows, xid_snapshot: XidSnapshot) {
        rows.is_last &= rows.count() < self.limit;
        // Aims a little below the limit, since rows read past it are discarded.
        let fitting = rows.count() * (CHUNK_BYTES / 8 * 7) / rows.bytes().max(1);
        self.limit = fitting.clamp(1, self.limit * 8);
        (self.awaited_lsn, self.xid_snapshot, self.unpublished) =
            (xid_snapshot.lsn, xid_snapshot, None);
        self.published.clear();
    }

    /// Records that a change of transaction `xid` is about to be published. Returns whether the chunk
    /// has it, if that is known.
    pub fn note_change(&mut self, xid: u32, commit: Lsn) -> Option<bool> {
        let is_in_chunk = self.xid_snapshot.sees_commit(xid, commit);
        if is_in_chunk != Some(true) && self.published.last() != Some(&xid) {
            self.published.push(xid);
        }
        is_in_chunk
    }

    pub fn awaits_too_many(&self) -> bool {
        self.published.len() > MAX_AWAITED_XIDS
    }

    /// Returns the unpublished row that a newer change is about to overtake. It then counts as
    /// published.
    pub fn take_overtaken(
        &mut self,
        (rows, rows_schema): (&Rows, &TableSchema),
        (change, change_schema): (&Change<'_>, &TableSchema),
    ) -> Option<usize> {
        let key_of = |row| (key_text(rows_schema, |at| rows.value(row, at)).into_owned(), row);
        let unpublished =
            self.unpublished.get_or_insert_with(|| (0..rows.count()).map(key_of).collect());
        let changed = change.before.as_ref().or(change.after.as_ref())?;
        unpublished.remove(&*key_text(change_schema, |at| changed[at].text()))
    }

    pub fn is_published(&self, rows: &Rows, table_schema: &TableSchema, row: usize) -> bool {
        let key = || key_text(table_schema, |at| rows.value(row, at));
        self.unpublished.as_ref().is_some_and(|keys| !keys.contains_key(&*key()))
    }
}
