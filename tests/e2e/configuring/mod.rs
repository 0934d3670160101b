//! Configuration, logins and the shapes of tables.

mod configuration;
mod init;
mod logins;
mod proxies;
mod tables;
