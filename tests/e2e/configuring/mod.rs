//! Configuration, logins and the schemas of outbox tables.

mod configuration;
mod init;
mod logins;
mod proxies;
mod tables;
