//! Loads the configuration for a command, with the outboxes that its patterns match.

use std::path::Path;

use crate::catalog::with_matched_outboxes;
use crate::config::{self, Config};
use crate::model::{Fault, FaultKind};

pub async fn load(file: Option<&Path>) -> Result<Config, Fault> {
    with_matched_outboxes(&config::load(file)?).await
}

/// For a command that also works, and says so, when PostgreSQL cannot be reached.
pub async fn load_if_reachable(file: Option<&Path>) -> Result<Config, Fault> {
    let config = config::load(file)?;
    match with_matched_outboxes(&config).await {
        Err(fault) if fault.kind == FaultKind::Wait => {
            tracing::warn!("the tables that outbox.table matches are left out: {}", fault.what);
            Ok(config)
        }
        matched => matched,
    }
}
