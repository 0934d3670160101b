//! Captured tables under ALTER TABLE and other migrations.

mod columns;
mod fixtures;
mod keys;
mod partitions;
mod random;
mod trouble;
