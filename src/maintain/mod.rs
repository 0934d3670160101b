//! Work that people ask for, beside the running relay.

pub mod accept_gap;
pub mod setup;
