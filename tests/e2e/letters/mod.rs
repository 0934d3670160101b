//! Bad events and dead letters.

mod bad_events;
mod broker_refusals;
mod dlq_command;
mod letter_fixtures;
mod letters_table;
mod order;
mod policies;
