//! Bad events and dead letters.

mod bad_events;
mod broker_refusals;
mod bulk;
mod changed_configuration;
mod dlq_command;
pub mod letter_fixtures;
mod letters_table;
mod order;
mod policies;
mod removal;
