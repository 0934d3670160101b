//! The work behind the commands that change a server.

pub mod accept_gap;
pub mod closed_letters;
pub mod moving;
pub mod outbox_patterns;
pub mod pause;
pub mod resend;
pub mod rights;
pub mod setup;
pub mod stale_keys;
mod stopped;
pub mod teardown;
