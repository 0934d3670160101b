//! The work behind the commands that change a server.

pub mod accept_gap;
pub mod resend;
pub mod rights;
pub mod setup;
pub mod stale_keys;
pub mod teardown;
