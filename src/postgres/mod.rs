//! Connections, the replication stream, slots, publications and the catalog.

pub(crate) mod backlog;
pub(crate) mod catalog;
pub(crate) mod columns;
pub(crate) mod connect;
mod database;
pub(crate) mod horizon;
pub(crate) mod members;
pub mod pgoutput;
pub(crate) mod presence;
pub(crate) mod publication;
mod replication;
pub(crate) mod slot;
mod slot_health;
mod snapshot;
mod stream;
pub(crate) mod table_catalog;
mod table_rows;
mod wire;
pub(crate) mod xid_snapshot;

pub(crate) use database::{Database, Params};
pub(crate) use replication::Replication;
pub(crate) use slot_health::{Holder, SlotHealth};
pub(crate) use snapshot::Snapshot;
pub(crate) use stream::{ChangeStream, HangUp, StreamError};
pub(crate) use table_rows::TableRows;
