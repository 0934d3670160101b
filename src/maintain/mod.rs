//! Work that people ask for, beside the running relay.

pub mod accept_gap;
pub mod resend;
pub mod setup;
pub mod teardown;
