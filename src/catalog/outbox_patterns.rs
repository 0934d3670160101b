//! Finds the tables that the outboxes' patterns stand for.

use super::hierarchy::TableHierarchy;
use super::wanted::is_relays_own;
use crate::config::{Config, Outbox};
use crate::model::{Fault, TableName};
use crate::plan::TablePlan;
use crate::postgres::connect::Connector;
use crate::postgres::{Database, catalog, table_catalog};

/// Every catalog scan has a few queries for each outbox.
const MAX_MATCHED: usize = 200;

#[derive(Default)]
pub struct MatchedOutboxes {
    pub outboxes: Vec<Outbox>,
    /// What tells this result from another: each table's OID and name.
    pub identities: Vec<(u32, TableName)>,
    /// Why a table with a matching name is no outbox.
    pub warnings: Vec<Fault>,
}

impl MatchedOutboxes {
    /// A table among the `known` ones stays an outbox even if it has lost a column.
    pub async fn find(
        config: &Config,
        database: &Database,
        known: &[(u32, TableName)],
    ) -> Result<Self, Fault> {
        let hierarchy = TableHierarchy::new(table_catalog::entries(database, None).await?);
        let pattern_of =
            |name: &TableName| config.outbox_patterns().find(|it| it.matches_table(name));
        let is_outbox = |name: &TableName| config.table_outboxes().any(|it| it.table == *name);
        let mut tables = Vec::from_iter(hierarchy.all().filter(|table| {
            // A partition's or a child's rows count as its parent's.
            let is_member = || {
                hierarchy
                    .above(table)
                    .iter()
                    .any(|it| is_outbox(&it.name) || pattern_of(&it.name).is_some())
            };
            !is_outbox(&table.name) && !is_relays_own(config, &table.name) && !is_member()
        }));
        tables.sort_by_cached_key(|table| table.name.to_string());
        let mut found = MatchedOutboxes::default();
        for table in tables {
            let Some(pattern) = pattern_of(&table.name) else { continue };
            let (outbox, identity) =
                (pattern.for_table(table.name.clone()), (table.oid, table.name.clone()));
            if !known.contains(&identity) {
                let Some(relation) = catalog::describe(database, &table.name).await? else {
                    continue;
                };
                if let Err(fault) = TablePlan::check_outbox(&outbox, &relation) {
                    found.warnings.push(Fault {
                        what: format!(
                            "a table that outbox.table matches is not relayed: {}",
                            fault.what
                        ),
                        ..fault
                    });
                    continue;
                }
            }
            found.outboxes.push(outbox);
            found.identities.push(identity);
        }
        match found.outboxes.len() {
            ..=MAX_MATCHED => Ok(found),
            count => {
                Err(Fault::config(format!("the patterns in outbox.table match {count} tables"))
                    .fix(format!(
                        "share them out among relays, with at most {MAX_MATCHED} to each"
                    )))
            }
        }
    }
}

/// Adds the outboxes that the patterns match just now. Connects only if there is a pattern.
pub async fn with_matched_outboxes(config: &Config) -> Result<Config, Fault> {
    if config.outbox_patterns().next().is_none() {
        return Ok(config.clone());
    }
    let database = Database::connect(&Connector::new(&config.postgres, &config.name)?).await?;
    let found = MatchedOutboxes::find(config, &database, &[]).await?;
    found.warnings.iter().for_each(|fault| tracing::warn!("{fault}"));
    Ok(config.with_outboxes(found.outboxes))
}
