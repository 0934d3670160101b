//! PostgreSQL: connections, the replication stream and the catalog.

pub mod connect;
