//! Work that people ask for, beside the running relay.

pub mod accept_gap;
pub mod resend;
pub mod rights;
pub mod setup;
pub mod teardown;

/// Nothing records who made a publication, so only the default name shows it to be the relay's.
fn has_own_publication(config: &crate::config::Config) -> bool {
    config.postgres.publication == format!("postrider_{}", config.name.replace('-', "_"))
}
