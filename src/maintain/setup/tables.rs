//! What `setup` has to create for the captured tables.

use std::collections::HashSet;

use postgres_protocol::escape::escape_literal;

use crate::catalog::CatalogScan;
use crate::config::{Config, Selector};
use crate::kafka::TopicPlan;
use crate::model::{Fault, Relatives, TableName};
use crate::plan::Shape;
use crate::postgres::{Database, publication, row_filter};

/// Undoes the creation of publication `$1` if a filter would make the application's updates fail.
const FILTER_GUARD: &str = "
    lacking := (
        SELECT min(c.oid::regclass::text) FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
        JOIN pg_attribute a ON attrelid = prrelid AND prqual::text ~ format(':varattno %s ', attnum),
        LATERAL (SELECT prrelid UNION SELECT relid FROM pg_partition_tree(prrelid)) member (oid)
        JOIN pg_class c ON c.oid = member.oid
        WHERE pubname = $1 AND relkind = 'r' AND relreplident <> 'f' AND a.attname NOT IN (
            SELECT attname FROM pg_attribute WHERE attrelid = pg_get_replica_identity_index(c.oid)));
    IF lacking IS NOT NULL THEN
        RAISE 'the row filter of % reads a column outside its replica identity: give it REPLICA IDENTITY FULL', lacking;
    END IF;";

#[derive(Default)]
pub struct TableNeeds {
    pub names: Vec<TableName>,
    topics: Vec<String>,
    /// What their publication lacks, and the SQL for it.
    pub step: Option<(String, String)>,
    /// Whether a pattern in tables.include may match more tables than `names`.
    pub is_partial: bool,
}

impl TableNeeds {
    /// Without a `database`, only the tables that tables.include lists by name are known.
    pub async fn find(config: &Config, database: Option<&Database>) -> Result<TableNeeds, Fault> {
        let Some(database) = database else { return Ok(TableNeeds::assume(config)) };
        let Some(scan) = CatalogScan::take_for_command(config, database).await? else {
            return Ok(TableNeeds::default());
        };
        scan.check(scan.troubles())?;
        scan.stray_rule.clone().map_or(Ok(()), Err)?;
        let (names, topics) =
            scan.found().into_iter().map(|table| (table.name, table.topic)).unzip();
        Ok(TableNeeds { names, topics, step: scan.step()?.all(), is_partial: false })
    }

    fn assume(config: &Config) -> TableNeeds {
        let Some(settings) = &config.tables else { return TableNeeds::default() };
        let (name, tables) = (&settings.publication, settings.named().cloned().collect::<Vec<_>>());
        let outboxes = config.table_outboxes().filter(|_| *name == config.postgres.publication);
        let shape = |table| Shape::new(settings, "DATABASE", table, &Relatives::default());
        let filtered = tables.iter().map(|table| (table, shape(table).filter()));
        let members: Vec<_> =
            filtered.chain(outboxes.map(|outbox| (&outbox.table, None))).collect();
        TableNeeds {
            step: Some((format!("publication {name}"), guarded_publication_sql(name, &members))),
            is_partial: settings.include.iter().any(|it| matches!(it, Selector::Pattern(_))),
            topics: tables.iter().map(|table| shape(table).routing.topic).collect(),
            names: tables.clone(),
        }
    }

    pub fn topics(&self, config: &Config) -> Vec<TopicPlan> {
        let Some(settings) = &config.tables else { return Vec::new() };
        let mut seen = HashSet::new();
        let topics = self
            .topics
            .iter()
            .chain(&settings.transaction_topic)
            .filter(|topic| seen.insert(*topic));
        topics.map(|topic| TopicPlan::for_events(topic, &config.kafka.topics)).collect()
    }
}

/// Returns SQL that checks the replica identities and creates the publication. The tables have not
/// been inspected, and publishing one without a replica identity would make the application's
/// updates fail. It is one statement, since psql continues after an error.
fn guarded_publication_sql(name: &str, tables: &[(&TableName, Option<&String>)]) -> String {
    let names: Vec<_> = tables.iter().map(|(table, _)| escape_literal(&table.quoted())).collect();
    let listed: Vec<_> = tables
        .iter()
        .map(|(table, filter)| format!("ONLY {}{}", table.quoted(), row_filter::clause(*filter)))
        .collect();
    let body = format!(
        "DECLARE lacking text := (
    SELECT min(c.oid::regclass::text) FROM unnest(ARRAY[{}]::regclass[]) t,
        LATERAL (SELECT t UNION SELECT relid FROM pg_partition_tree(t)) member (oid)
        JOIN pg_class c ON c.oid = member.oid
    WHERE relkind = 'r' AND relreplident <> 'f' AND pg_get_replica_identity_index(c.oid) IS NULL);
BEGIN
    IF lacking IS NOT NULL THEN
        RAISE '% has no replica identity: give it a primary key, or REPLICA IDENTITY FULL', lacking;
    END IF;
    {}{}
END",
        names.join(", "),
        publication::create_for_changes_sql(name, &listed),
        if tables.iter().any(|(_, filter)| filter.is_some()) {
            FILTER_GUARD.replace("$1", &escape_literal(name))
        } else {
            String::new()
        }
    );
    publication::in_one_statement(&body)
}
