//! The state of a PostgreSQL server and of the relay's slot.

use super::Lsn;

/// The first major version that can synchronize a slot to a replica.
pub const FAILOVER_SINCE_VERSION: i32 = 17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub system_id: String,
    pub timeline: u32,
    pub database: String,
    /// Each earlier timeline, with the LSN at which this server's history forked from it.
    pub forks: Vec<(u32, Lsn)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub confirmed: Lsn,
    /// The server's end of WAL when the slot was queried.
    pub wal_end: Lsn,
    pub invalidated: bool,
    /// The PID of the server process that streams from the slot.
    pub holder: Option<i32>,
}
