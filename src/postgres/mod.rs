//! Connections, the replication stream, slots, publications and the catalog.

pub(crate) mod backlog;
pub(crate) mod catalog;
pub(crate) mod catalog_version;
pub(crate) mod columns;
pub(crate) mod connect;
mod database;
pub(crate) mod holder;
mod key_order;
pub(crate) mod members;
mod pauses;
pub(crate) mod presence;
mod primary_lock;
pub(crate) mod publication;
pub(crate) mod replica;
mod replication;
pub(crate) mod row_filter;
pub(crate) mod slot;
mod slot_health;
pub(crate) mod slot_move;
pub(crate) mod snapshot;
mod stream;
pub(crate) mod table_catalog;
mod table_rows;
mod text_rows;
mod wire;
pub(crate) mod xid_snapshot;

pub(crate) use database::{Database, Params, ServerAddress};
pub(crate) use key_order::KeyOrder;
pub(crate) use pauses::{PAUSES_TABLE, Pauses, pauses_sql};
pub(crate) use replication::Replication;
pub(crate) use slot_health::{Holder, SlotHealth};
pub(crate) use stream::ChangeStream;
pub(crate) use table_rows::TableRows;
pub(crate) use text_rows::TextRows;
