//! What a PostgreSQL server says about itself and about the relay's slot.

use super::Lsn;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub system_id: String,
    pub timeline: u32,
    pub database: String,
    /// Each earlier timeline, and where this server's history left it.
    pub forks: Vec<(u32, Lsn)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub confirmed: Lsn,
    /// The server's end of WAL when the slot was looked at.
    pub wal_end: Lsn,
    pub invalidated: bool,
    /// The server process that streams from the slot.
    pub holder: Option<i32>,
}
