//! Configuration, logins and the schemas of outbox tables.

mod configuration;
pub mod init;
mod logins;
mod proxies;
mod tables;
