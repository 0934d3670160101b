//! Compares the docs with the binary and with each other.

mod commands;
mod guides;
pub mod help;
mod links;
mod page;
