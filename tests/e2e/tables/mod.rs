//! The changes of ordinary tables, and their snapshots.

mod bad_changes;
mod changes;
mod churn;
mod commands;
mod commands_audit;
pub mod fixtures;
mod refusals;
mod snapshots;
