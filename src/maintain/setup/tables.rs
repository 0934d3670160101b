//! What `setup` has to create for the captured tables.

use postgres_protocol::escape::escape_literal;

use crate::catalog::CatalogScan;
use crate::config::{Config, Selector};
use crate::kafka::TopicPlan;
use crate::model::{Fault, TableName};
use crate::plan::topic_of;
use crate::postgres::{Database, publication};

#[derive(Default)]
pub struct TableNeeds {
    pub names: Vec<TableName>,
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
        let tables = scan.found().into_iter().map(|table| table.name).collect();
        Ok(TableNeeds { names: tables, step: scan.step()?.all(), is_partial: false })
    }

    fn assume(config: &Config) -> TableNeeds {
        let Some(settings) = &config.tables else { return TableNeeds::default() };
        let (name, tables) = (&settings.publication, settings.named().cloned().collect::<Vec<_>>());
        let outboxes = config.table_outboxes().filter(|_| *name == config.postgres.publication);
        let members: Vec<_> = tables.iter().chain(outboxes.map(|outbox| &outbox.table)).collect();
        TableNeeds {
            step: Some((format!("publication {name}"), guarded_publication_sql(name, &members))),
            is_partial: settings.include.iter().any(|it| matches!(it, Selector::Pattern(_))),
            names: tables,
        }
    }

    pub fn topics(&self, config: &Config) -> Vec<TopicPlan> {
        let Some(settings) = &config.tables else { return Vec::new() };
        let plan = |table| TopicPlan::for_events(&topic_of(settings, table), &config.kafka.topics);
        self.names.iter().map(plan).collect()
    }
}

/// Returns SQL that checks the replica identities and creates the publication. The tables have not
/// been inspected, and publishing one without a replica identity would make the application's
/// updates fail. It is one statement, since psql continues after an error.
fn guarded_publication_sql(name: &str, tables: &[&TableName]) -> String {
    let names: Vec<_> = tables.iter().map(|table| escape_literal(&table.quoted())).collect();
    let listed: Vec<_> = tables.iter().map(|table| format!("ONLY {}", table.quoted())).collect();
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
    {}
END",
        names.join(", "),
        publication::create_for_changes_sql(name, &listed)
    );
    // A table's name may contain any dollar-quote tag.
    let mut tag = "$guard$".to_owned();
    while body.contains(&tag) {
        tag.insert(1, '_');
    }
    format!("DO {tag}\n{body}\n{tag};")
}
