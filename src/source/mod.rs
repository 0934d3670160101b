//! The sources of items: the WAL, snapshots and replays, and the order among them. No I/O.

mod backoff;
mod captured_relation;
mod chunks;
mod context;
mod excluded_partitions;
mod migration;
mod missed;
mod numbering;
mod pass;
pub mod pgoutput;
mod postponed;
mod replay;
mod reread;
mod resends;
mod snapshot;
mod sources;
mod stream_tables;
mod suspensions;
mod switch;
mod table_states;
mod transaction;
mod wal;

pub(crate) use backoff::Backoff;
pub(crate) use chunks::{BATCH_BYTES, CHUNK_BYTES};
pub(crate) use context::{Context, Downstream};
pub(crate) use replay::ReplaySource;
pub(crate) use snapshot::{FirstSnapshot, SnapshotSource};
pub(crate) use sources::Sources;
pub(crate) use table_states::{CaptureStart, table_update};
