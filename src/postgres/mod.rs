//! Connections, the replication stream, slots, publications and the catalog.

pub mod backlog;
pub mod catalog;
pub mod columns;
pub mod connect;
mod database;
pub mod horizon;
pub mod pgoutput;
pub mod presence;
pub mod publication;
mod replication;
pub mod slot;
mod slot_health;
mod snapshot;
mod stream;
pub mod table_catalog;
mod table_rows;
pub mod view;
mod wire;

pub use database::{Database, Params, is_lock_timeout};
pub use replication::Replication;
pub use slot_health::{Holder, SlotHealth};
pub use snapshot::Snapshot;
pub use stream::{ChangeStream, HangUp, StreamError};
pub use table_rows::TableRows;
