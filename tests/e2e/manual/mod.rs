//! The docs, held against the binary and against each other.

mod commands;
mod defaults;
pub mod help;
mod links;
mod page;
