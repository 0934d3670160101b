//! The changes of ordinary tables, and their snapshots.

mod bad_changes;
mod changes;
mod churn;
pub mod fixtures;
mod refusals;
mod snapshots;
