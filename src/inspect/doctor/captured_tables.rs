//! Checks the captured tables: their keys, publication, topics and schemas.

use super::postgres::Server;
use super::report::{Report, problem};
use super::tables::{Sample, check_may_create};
use crate::catalog::trouble::Effect;
use crate::catalog::{CatalogScan, Trouble, table_schema, trouble};
use crate::config::{Config, Tables};
use crate::inspect::{KafkaView, Part};
use crate::model::{CapturedTable, Checkpoint, Fault, Identity, topic_name_problem};
use crate::plan::{Shape, TablePlan};
use crate::registry::{Registry, review_table};

/// For each major version, the first minor release that decodes a table's changes from the moment
/// that it joins a publication.
const FIXED_IN: [(u32, u32); 4] = [(14, 19), (15, 14), (16, 10), (17, 6)];

/// Checks the captured tables and returns those that can be captured.
pub async fn check(server: &Server<'_>, report: &mut Report) -> Result<Vec<CapturedTable>, Fault> {
    let Server { config, database, .. } = *server;
    let Some(settings) = &config.tables else { return Ok(Vec::new()) };
    let exclusions = server.checkpoint.map(|it| it.exclusions.clone()).unwrap_or_default();
    let published = server.checkpoint.map(Checkpoint::published);
    let scan = CatalogScan::take(config, database, &exclusions.into(), published.as_ref()).await;
    let Some(scan) = report.require("tables", scan).flatten() else { return Ok(Vec::new()) };
    let tables = scan.found();
    let none = problem("tables.include chooses no table")
        .fix("check its patterns, which match the whole of schema.table");
    report.warn("tables", (tables.is_empty() && scan.troubles().is_empty()).then_some(none));
    report.error("tables", scan.check(scan.troubles()).err());
    report.error("tables", scan.stray_rule.clone());
    check_release(server, report).await?;
    let will_add = check_publication(server, settings, &scan, report).await?;
    check_suspensions(server, settings, &scan, will_add, report);
    for gap in scan.open_gaps(will_add) {
        report.warn("gaps", gap.as_fault());
    }
    for table in &tables {
        check_catalog(server, settings, table, will_add, report).await?;
        check_records(server, settings, table, report).await?;
        check_placeholders(server, settings, table, report).await?;
    }
    Ok(tables)
}

async fn check_release(server: &Server<'_>, report: &mut Report) -> Result<(), Fault> {
    let number: u32 = server.setting("server_version_num").await?.parse().unwrap_or_default();
    let (major, minor) = (number / 10_000, number % 10_000);
    let fixed = FIXED_IN.into_iter().find(|it| it.0 == major && it.1 > minor);
    let fault = fixed.map(|(_, fixed)| {
        problem(format!("the server is PostgreSQL {major}.{minor}"))
            .why("It can lose the changes of a table that is added to a publication while it is being written to.")
            .fix(format!("upgrade it to {major}.{fixed} or later"))
    });
    report.warn("postgres-server", fault);
    Ok(())
}

/// Returns whether the relay will add tables to the publication.
async fn check_publication(
    server: &Server<'_>,
    settings: &Tables,
    scan: &CatalogScan<'_>,
    report: &mut Report,
) -> Result<bool, Fault> {
    let Some(step) = report.require("publication", scan.own_step()) else { return Ok(false) };
    let is_in_use = server.checkpoint.is_some_and(|checkpoint| {
        checkpoint.has_begun()
            && checkpoint.source.stream_options.publications.contains(&settings.publication)
    });
    let Some((what, sql)) = step.all().filter(|_| scan.may_fix_publication(is_in_use)) else {
        let of_publication = &scan.all_troubles()[scan.troubles().len()..];
        let fault = scan
            .check(of_publication)
            .err()
            .or_else(|| scan.check(scan.troubles()).ok().and(scan.verify().err()));
        report.error("publication", fault);
        return Ok(false);
    };
    check_may_create(server, &what, &sql, report).await?;
    Ok(server.config.postgres.create)
}

/// Reports the tables whose trouble does not block the relay.
fn check_suspensions(
    server: &Server<'_>,
    settings: &Tables,
    scan: &CatalogScan<'_>,
    will_add: bool,
    report: &mut Report,
) {
    const CHECK: &str = "suspended-tables";
    let troubles = if will_add { scan.troubles().to_vec() } else { scan.all_troubles() };
    let suspended = Vec::from_iter(troubles.iter().filter(|it| !scan.blocks(it)));
    for Trouble { table, fault, effect, .. } in &suspended {
        let fault =
            Fault { what: format!("{table} is suspended: {}", fault.what), ..fault.clone() };
        match effect {
            Effect::WritesFail { is_published: true } => report.error(CHECK, fault),
            _ => report.warn(CHECK, fault),
        }
    }
    for (table, suspension) in server.checkpoint.iter().flat_map(|it| &it.suspended) {
        report.warn(CHECK, suspension.awaits_letters.then(|| suspension.of(table).as_fault()));
    }
    let all = problem(format!("{} problems keep tables suspended", suspended.len())).fix(format!(
        "run this script, and decide on what its comments say:\n{}",
        trouble::script(&suspended)
    ));
    report.warn(CHECK, (suspended.len() > 1).then_some(all));
    scan.warnings().iter().for_each(|it| report.warn("tables", it.fault.clone()));
    let beside_outbox = problem("trouble with one captured table would stop the outbox too")
        .why("tables.on_trouble is \"block\", so a migration such as a dropped key blocks the whole relay.")
        .fix("set tables.on_trouble = \"suspend\", unless consumers need every single change of the tables");
    report.warn(
        "on-trouble",
        (!settings.suspends && !server.config.outboxes.is_empty()).then_some(beside_outbox),
    );
    for (table, stale) in server
        .checkpoint
        .iter()
        .flat_map(|it| it.stale_keys())
        .filter(|_| !settings.removes_stale_keys)
    {
        report.warn("stale-keys", stale.as_fault(table));
    }
}

async fn check_catalog(
    server: &Server<'_>,
    settings: &Tables,
    table: &CapturedTable,
    will_add: bool,
    report: &mut Report,
) -> Result<(), Fault> {
    let statement = "
        SELECT pg_has_role(relowner, 'USAGE') OR EXISTS (
                   SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                   WHERE prrelid = c.oid AND pubname = $2::text),
               EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate)
        FROM pg_class c WHERE c.oid = $1";
    let (database, role) = (server.database, &server.role);
    let found =
        database.query("read the catalog", statement, &[&table.oid, &settings.publication]).await?;
    let Some(row) = found.first() else { return Ok(()) };
    let [may_add, is_deferrable] = [0, 1].map(|at| row.get::<_, bool>(at));
    let CapturedTable { name, key_info, primary_key, .. } = table;

    let unowned = problem(format!("role {role} does not own {name}, and so cannot publish it"))
        .fix("have an administrator run what `postrider setup --print` prints");
    report.error("privileges", (will_add && !may_add).then_some(unowned));

    let key = key_info.key.join(", ");
    let key_warning = if key_info.key.is_empty() {
        problem(format!("{name} has no key"))
            .why("Its records have no order, one bad change holds them all, and it cannot be audited.")
            .fix("give it a primary key")
    } else if key_info.key != *primary_key {
        problem(format!("the records of {name} are keyed by ({key}), which is not its primary key"))
            .why("A change of those columns comes as a delete and a create.")
            .fix(match primary_key.is_empty() {
                true => "make those columns its primary key".to_owned(),
                // A deferrable key cannot be a replica identity, so UPDATE and DELETE would fail.
                false if is_deferrable => "keep this key while the primary key is deferrable".into(),
                false => format!(
                    "only if consumers can take new keys, beside which the old ones stay in the topic: \
                     ALTER TABLE {} REPLICA IDENTITY DEFAULT;",
                    name.quoted()
                ),
            })
    } else if is_deferrable {
        problem(format!("the primary key of {name} is deferrable"))
            .why("Two rows can have one key within a statement, and the delete of one then removes the other from the topic.")
            .fix("replace it by one that is NOT DEFERRABLE")
    } else {
        report.warn("table-keys", None);
        return Ok(());
    };
    report.warn("table-keys", key_warning);
    Ok(())
}

async fn check_records(
    server: &Server<'_>,
    settings: &Tables,
    table: &CapturedTable,
    report: &mut Report,
) -> Result<(), Fault> {
    let Some(table_schema) = table_schema(server.database, table).await? else {
        return Ok(());
    };
    let plan = TablePlan::for_table(settings, table_schema);
    let unpublishable = |reason: String| {
        problem(format!("the changes of {} would be dead letters: {reason}", table.name))
    };
    if let Some(flaw) = topic_name_problem(&table.topic) {
        let fault = unpublishable(format!("its topic's name {flaw}"));
        report.error("topics", fault.fix("leave it out with tables.exclude; or shorten tables.topic_prefix, which moves every table to a new topic"));
    }
    let is_registry_down = report.unseen.iter().any(|it| it.part == Part::Registry);
    let registry = server.config.registry.as_ref().filter(|_| !is_registry_down).map(Registry::new);
    let review = review_table(&plan, registry.as_ref()).await;
    if let Some(review) = report.reach(Part::Registry, "registry-connection", review) {
        let fault = review.rejection.map(|(reason, fix)| unpublishable(reason).fix(fix));
        report.error("schemas", fault);
        review.blocks.into_iter().for_each(|fault| report.error("schemas", fault));
        review.warnings.into_iter().for_each(|fault| report.warn("schemas", fault));
    }
    Ok(())
}

/// A sink stores a flat record as it is, so a placeholder would overwrite the value.
async fn check_placeholders(
    server: &Server<'_>,
    settings: &Tables,
    table: &CapturedTable,
    report: &mut Report,
) -> Result<(), Fault> {
    let options = Shape::new(settings, &table.database, &table.name, &table.relatives).options;
    if options.has_envelope()
        || options.rereads.is_some()
        || table.key_info.identity == Identity::Full
    {
        return Ok(());
    }
    let statement = "SELECT EXISTS (SELECT FROM pg_class WHERE reltoastrelid <> 0 AND pg_relation_size(reltoastrelid) > 0
        AND (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass))))";
    let has_large_values: bool =
        server.database.query_value("read the catalog", statement, &[&table.oid]).await?;
    let fault = problem(format!("{} has large values, and its records have no envelope", table.name))
        .why("An update that leaves one unchanged gives a placeholder, which a sink would store.")
        .fix(format!("set unchanged_values = \"reread\", or \"placeholder\" to end this warning; or ALTER TABLE {} REPLICA IDENTITY FULL;", table.name.quoted()));
    report.warn("tables", has_large_values.then_some(fault));
    Ok(())
}

/// Returns a sample for each table's topic, so that it gets the same checks as other topics.
pub fn samples(config: &Config, tables: &[CapturedTable]) -> Vec<Sample> {
    let topics = tables
        .iter()
        .map(|table| &table.topic)
        .chain(config.tables.iter().flat_map(|it| &it.transaction_topic));
    topics.map(|topic| Sample { topic: topic.clone(), largest_payload_bytes: 0 }).collect()
}

/// Checks for compacted topics that would get a record without a key, which the broker refuses.
pub async fn check_compaction(
    config: &Config,
    kafka: &KafkaView<'_>,
    tables: &[CapturedTable],
    report: &mut Report,
) -> Result<(), Fault> {
    let Some(settings) = &config.tables else { return Ok(()) };
    for table in tables {
        let (name, topic) = (&table.name, table.topic.clone());
        let (what, fix) = match table.key_info.key.is_empty() {
            true => (format!("the records of {name} have"), "give the table a primary key"),
            false if settings.truncates => (
                format!("a truncate of {name} has"),
                "set tables.truncates = false, so that consumers keep truncated rows",
            ),
            false => continue,
        };
        if kafka.topics.contains_key(&topic)
            && kafka.observer.settings(&topic).await?.has("cleanup.policy", "compact")
        {
            let fault = problem(format!("topic {topic} is compacted, and {what} no key"))
                .why("The broker refuses such a record.")
                .fix(format!(
                    "{fix}. Only if Kafka may delete every record older than retention.ms: kafka-configs.sh --alter --topic {topic} --add-config cleanup.policy=delete"
                ));
            report.error("topics", fault);
        }
    }
    Ok(())
}
