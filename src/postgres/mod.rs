//! Connections, the replication stream, slots, publications and the catalog.

pub mod catalog;
pub mod connect;
mod database;
pub mod pgoutput;
pub mod publication;
mod replication;
pub mod slot;
mod snapshot;
mod stream;
mod wire;

pub use database::{Database, Params};
pub use replication::Replication;
pub use snapshot::Snapshot;
pub use stream::{ChangeStream, HangUp, StreamError};
