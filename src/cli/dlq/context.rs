//! What every `dlq` subcommand works with.

use crate::config::Config;
use crate::dead_letters::{DeadLetterAdmin, Filter, Summary};
use crate::model::Fault;
use crate::postgres::Database;

pub struct Context<'a> {
    pub config: &'a Config,
    pub database: &'a Database,
    /// `None` if the relay's own tables do not exist.
    pub admin: Option<DeadLetterAdmin<'a>>,
    pub json: bool,
}

impl Context<'_> {
    pub async fn list(&self, filter: &Filter, limit: Option<i64>) -> Result<Vec<Summary>, Fault> {
        match &self.admin {
            Some(admin) => admin.list(filter, limit).await,
            None => Ok(Vec::new()),
        }
    }
}
