//! The command line: one file to a command.

pub mod init;
pub mod output;
pub mod schema;
pub mod tail;
