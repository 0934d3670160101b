//! Runs three real relays on models of PostgreSQL and Kafka, through seeded schedules of faults.
//!
//! One thread polls all of them, and time passes only when all are waiting. The seed decides when
//! each call completes, and whether it succeeds, fails, or takes effect without an answer.

mod application;
mod checks;
mod frames;
mod kafka;
mod letters;
mod ports;
mod postgres;
mod scenario;
mod simulation;
mod tests;
mod world;
