//! The commands that inspect and maintain a relay, and outbox retention.

mod audit;
mod doctor_kafka;
mod doctor_postgres;
mod pipes;
mod repair;
mod resend;
mod retention;
mod status;
pub mod support;
mod teardown;
mod trace;
