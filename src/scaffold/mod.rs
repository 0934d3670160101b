//! Generates the starting files of a new relay, adapted to its database if one is given.

mod mapping;
mod survey;
mod template;

use std::path::PathBuf;

use crate::config::{self, Config, spelling};
use crate::model::{Fault, TableName};
use crate::postgres::Database;
use crate::postgres::connect::{Connector, without_passwords};
use mapping::OutboxMapping;
use template::Draft;

const MIGRATION: &str = include_str!("../../migrations/outbox.sql");
const EXAMPLE_SCHEMA: &str = include_str!("../../config/schemas/OrderCreated.avsc");

/// The user's arguments. Anything else is detected or gets a default.
pub struct Request {
    pub database: Option<String>,
    pub table: Option<String>,
    pub name: Option<String>,
    pub brokers: String,
    pub registry: String,
}

pub struct Scaffold {
    pub configuration: String,
    /// The other files, with paths relative to the configuration's folder.
    pub files: Vec<(PathBuf, String)>,
    /// What was found, and what the user still has to do.
    pub notes: Vec<String>,
}

pub async fn plan(request: &Request) -> Result<Scaffold, Fault> {
    let mut draft = Draft {
        name: request.name.clone().unwrap_or_else(|| "my-service".into()),
        url: request.database.clone().unwrap_or_else(|| "postgres://localhost/postgres".into()),
        table: request.table.clone().unwrap_or_else(|| "public.outbox".into()),
        brokers: request.brokers.clone(),
        registry: request.registry.clone(),
        mapping: OutboxMapping::recommended(),
    };
    // Validate the arguments as a configuration before connecting to any server.
    let asked = config::parse(&draft.render())?;
    let mut notes = leave_out_logins(&mut draft, &asked)?;
    let mut table = asked.outboxes[0].table.clone();
    let mut table_exists = false;

    if request.database.is_some() {
        let database = Database::connect(&Connector::new(&asked.postgres, &asked.name)?).await?;
        let database = database.with_deadline(asked.postgres.timeout);
        let survey = survey::take(&database, request.table.as_ref().map(|_| &table)).await?;
        if request.name.is_none() {
            draft.name = spelling::relay_name(&survey.database).unwrap_or(draft.name);
        }
        if !survey.has_logical_wal {
            notes.push("Run ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL.".into());
        }
        if let Some(found) = survey.table {
            draft.mapping = OutboxMapping::for_table(&found, &draft.name)?;
            notes.push(format!("The configuration is fitted to the table {}.", found.name));
            if draft.mapping.columns.contains(&("key", None)) {
                notes.push(
                    "No column looks like a key, so the events have no order. To keep one, name a \
                     column in outbox.columns.key."
                        .into(),
                );
            }
            if survey::has_rows(&database, &found.name).await? {
                notes.extend(draft.mapping.adjust_for_existing_rows());
            }
            (table, table_exists) = (found.name, true);
        }
    }
    draft.table = spelling::table(&table);

    let mut files = Vec::new();
    if draft.mapping.uses_schemas() {
        files.push(("schemas/OrderCreated.avsc".into(), EXAMPLE_SCHEMA.to_owned()));
        notes.push("Give each event type its Avro schema in schemas/.".into());
    }
    if !table_exists {
        files.push(("migrations/outbox.sql".into(), migration(&table)));
        notes.push(format!("Create the table {table} with migrations/outbox.sql."));
    }
    let configuration = draft.render();
    config::parse(&configuration)?;
    Ok(Scaffold { configuration, files, notes })
}

/// Removes credentials from the draft, since configuration files often end up in version control.
fn leave_out_logins(draft: &mut Draft, asked: &Config) -> Result<Vec<String>, Fault> {
    let mut notes = Vec::new();
    let (url, had_password) = without_passwords(&draft.url)?;
    draft.url = url;
    if had_password {
        notes.push("The password is not written down: set POSTRIDER_POSTGRES__PASSWORD.".into());
    }
    if let Some(registry) = &asked.registry {
        draft.registry = registry.url.clone();
        if registry.login.is_some() {
            notes.push(
                "The registry's login is not written down: set POSTRIDER_REGISTRY__USERNAME and \
                 POSTRIDER_REGISTRY__PASSWORD."
                    .into(),
            );
        }
    }
    Ok(notes)
}

fn migration(table: &TableName) -> String {
    if table.to_string() == "public.outbox" {
        return MIGRATION.to_owned();
    }
    let mut create = format!("CREATE TABLE IF NOT EXISTS {}", table.quoted());
    if table.schema != "public" {
        let schema = postgres_protocol::escape::escape_identifier(&table.schema);
        create = format!("CREATE SCHEMA IF NOT EXISTS {schema};\n{create}");
    }
    MIGRATION.replace("CREATE TABLE IF NOT EXISTS public.outbox", &create)
}
