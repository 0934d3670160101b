//! The work behind the commands that change a server. It runs outside the relay's process.

pub mod accept_gap;
pub mod resend;
pub mod rights;
pub mod setup;
pub mod teardown;

use crate::config::Config;

/// Whether the publication has the default name. PostgreSQL does not record which program created a
/// publication, so only that name shows it to be the relay's.
fn has_own_publication(config: &Config) -> bool {
    config.postgres.publication == format!("postrider_{}", config.name.replace('-', "_"))
}
