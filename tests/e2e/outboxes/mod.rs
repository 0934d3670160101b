//! Shaping an outbox's records, and the outboxes of frameworks.

mod cloudevents;
mod filters;
mod fixtures;
pub mod frameworks;
mod headers;
mod members;
mod patterns;
mod recognition;
mod refusals;
