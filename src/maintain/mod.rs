//! The work behind the commands that change a server.

pub mod accept_gap;
pub mod outbox_patterns;
pub mod resend;
pub mod rights;
pub mod setup;
pub mod stale_keys;
pub mod teardown;
