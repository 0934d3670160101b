//! Detects, at a first start, that this relay may be an earlier one under a new name.
//!
//! A new `name` means a new checkpoint, a new slot and separate dead letters. Events that the old
//! name had not published would be lost, and new events would overtake its dead letters.

use postgres_protocol::escape::escape_identifier;

use super::wanted::is_wanted;
use crate::config::{Config, default_slot_name};
use crate::dead_letters::migrations::Installed;
use crate::model::{Fault, TableName};
use crate::postgres::{Database, presence, publication, replica, slot};

#[derive(Default)]
pub struct Predecessors {
    /// Whether a relay with this same name has led before, though Kafka has no checkpoint of it.
    pub has_own_name: bool,
    /// Warnings about stopped relays that may have been this one under another name.
    pub warnings: Vec<Fault>,
}

/// Blocks if a stopped relay has unfinished work on this one's outboxes or tables.
pub async fn check(config: &Config, database: &Database) -> Result<Predecessors, Fault> {
    let mut found = Predecessors::default();
    let mut slots = idle_slots(config, database).await?;
    let has_own_slot = slot::find(database, &config.postgres.slot).await?.is_some();
    let relays = relays(config, database).await.unwrap_or_else(|fault| {
        let unknown = Fault::failed("cannot tell whether this relay had another name before");
        found.warnings.push(unknown.why(fault.what));
        Vec::new()
    });
    for (name, letter_sources) in relays {
        found.has_own_name |= name == config.name;
        let slot = slots.iter().position(|slot| *slot == default_slot_name(&name));
        let slot = slot.map(|at| slots.remove(at));
        if name == config.name || !presence::list(database, &name).await?.is_empty() {
            continue;
        }
        let work = match (letter_sources.iter().find(|it| is_source(config, it)), slot) {
            (Some(source), _) => format!("open dead letters of {source}"),
            (None, Some(slot)) => format!("slot {slot} for the same tables"),
            // It may have handed its slot to this relay, and a teardown would then drop ours.
            (None, None) if has_own_slot => continue,
            (None, None) => {
                found.warnings.push(may_be_renamed(&format!("relay \"{name}\" is stopped")));
                continue;
            }
        };
        return Err(unfinished(config, &name, &work));
    }
    // These belong to relays without tables of their own, or to ones that have yet to start.
    for slot in slots {
        let name = slot.strip_prefix(&default_slot_name("")).unwrap_or(&slot);
        // Two relays whose slots were both created by a script must not wait for each other.
        if !has_own_slot && presence::list(database, name).await?.is_empty() {
            return Err(unfinished(config, name, &format!("slot {slot} for the same tables")));
        }
        let unread = format!("nobody reads slot {slot}, for the same tables");
        found.warnings.push(may_be_renamed(&unread));
    }
    Ok(found)
}

fn unfinished(config: &Config, name: &str, work: &str) -> Fault {
    Fault::block(format!(
        "this is the first start of \"{}\", and the stopped relay \"{name}\" has {work}",
        config.name
    ))
    .why("If that is this relay's old name, its unpublished events would be lost, and its dead letters overtaken.")
    .fix(format!(
        "to rename it, run `postrider move --from OLD_FILE`, or else set name back to \"{name}\". To \
         retire it, run it until it has caught up and has no open dead letter, then `postrider \
         teardown`. If it is another relay, start it first"
    ))
}

fn may_be_renamed(what: &str) -> Fault {
    Fault::failed(format!("this is a first start, and {what}"))
        .why("If this relay was renamed, it does not publish what the old name had left.")
        .fix("run the old name until it has caught up, then `postrider teardown` with that name")
}

/// Whether this relay publishes the outbox or table with this schema-qualified name.
fn is_source(config: &Config, name: &str) -> bool {
    let table = name
        .split_once('.')
        .map(|(schema, name)| TableName { schema: schema.into(), name: name.into() });
    config.outboxes.iter().any(|outbox| outbox.table.to_string() == name)
        || table.is_some_and(|table| is_wanted(config, &table))
}

/// The relays that have led on this database, each with the sources of its open dead letters.
async fn relays(config: &Config, database: &Database) -> Result<Vec<(String, Vec<String>)>, Fault> {
    if !Installed::find(database, &config.postgres.schema).await?.has_tables() {
        return Ok(Vec::new());
    }
    let schema = escape_identifier(&config.postgres.schema);
    let statement = format!(
        "SELECT name, ARRAY(SELECT DISTINCT outbox FROM {schema}.dead_letters
                            WHERE relay = name AND closed_at IS NULL)
         FROM {schema}.relays ORDER BY name"
    );
    let rows = database.query("look for other relays", &statement, &[]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// Other relays' inactive slots whose publication has one of our tables, or may be our publication.
async fn idle_slots(config: &Config, database: &Database) -> Result<Vec<String>, Fault> {
    let statement = "
        SELECT slot_name::text, EXISTS (SELECT FROM pg_publication WHERE pubname = slot_name),
               ARRAY(SELECT schemaname || '.' || tablename FROM pg_publication_tables
                     WHERE pubname IN (slot_name, 'tables_' || slot_name))
        FROM pg_replication_slots slot
        WHERE database = current_database() AND NOT active AND slot_name <> $1::text
          AND NOT (pg_is_in_recovery() AND to_jsonb(slot) ->> 'synced' IS NOT DISTINCT FROM 'true')
          AND starts_with(slot_name, $2)";
    let (settings, prefix) = (&config.postgres, default_slot_name(""));
    let mut rows = Vec::new();
    for server in replica::servers(database).await? {
        rows.extend(
            server.query("look for other relays", statement, &[&settings.slot, &prefix]).await?,
        );
    }
    let is_publication_older = publication::exists(database, &settings.publication).await?;
    let overlapping = rows.iter().filter(|row| {
        let (has_own_publication, tables): (bool, Vec<&str>) = (row.get(1), row.get(2));
        tables.iter().any(|table| is_source(config, table))
            || !has_own_publication && is_publication_older
    });
    Ok(overlapping.map(|row| row.get(0)).collect())
}
