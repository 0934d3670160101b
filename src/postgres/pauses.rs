//! The table of paused relays. It is apart from the relay's other tables and made at the first need,
//! so that an upgrade takes no new right, and a relay without dead letters can pause too.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{Database, catalog};
use crate::config::Config;
use crate::model::{Fault, FaultKind, Pause, TableName};

pub const PAUSES_TABLE: &str = "relay_pauses";
const DEFINITION: &str = include_str!("../../migrations/relay/pauses.sql");

pub struct Pauses<'a> {
    database: &'a Database,
    table: TableName,
    relay: &'a str,
}

/// The SQL that lets `role` pause and resume.
pub fn pauses_sql(schema: &str, role: &str) -> String {
    let (schema, role) = (escape_identifier(schema), escape_identifier(role));
    let table = DEFINITION.replace(PAUSES_TABLE, &format!("{schema}.{PAUSES_TABLE}"));
    format!("{table}GRANT INSERT, UPDATE, DELETE ON {schema}.{PAUSES_TABLE} TO {role};")
}

impl<'a> Pauses<'a> {
    pub fn of(config: &'a Config, database: &'a Database) -> Self {
        let table = TableName { schema: config.postgres.schema.clone(), name: PAUSES_TABLE.into() };
        Pauses { database, table, relay: &config.name }
    }

    /// Whether the schema exists, and whether this role can read the table in it.
    async fn look(&self) -> Result<(bool, bool), Fault> {
        let statement = "
            SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') IS TRUE
            FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = $2::text
            WHERE nspname = $1::text";
        let TableName { schema, name } = &self.table;
        let rows = self.database.poll("look for a pause", statement, &[schema, name]).await?;
        Ok(rows.first().map_or((false, false), |row| (true, row.get(0))))
    }

    async fn exists(&self) -> Result<bool, Fault> {
        Ok(self.look().await?.1)
    }

    /// A row pauses the relay whatever its version. The catalog is asked first, since a query on a
    /// missing table would put an error into the server's log at each poll.
    pub async fn find(&self) -> Result<Option<Pause>, Fault> {
        if !self.exists().await? {
            return Ok(None);
        }
        let statement = format!(
            "SELECT (extract(epoch FROM paused_at) * 1000)::int8, paused_by, reason FROM {} WHERE relay = $1",
            self.table.quoted()
        );
        let rows = self.database.poll("look for a pause", &statement, &[&self.relay]).await?;
        Ok(rows.first().map(|row| Pause {
            since: jiff::Timestamp::from_millisecond(row.get(0)).unwrap_or_default(),
            by: row.get(1),
            reason: row.get(2),
        }))
    }

    /// An earlier pause keeps its time, and its reason unless there is a new one.
    pub async fn add(&self, reason: Option<&str>) -> Result<(), Fault> {
        let (has_schema, has_table) = self.look().await?;
        let (schema, role) = (&self.table.schema, catalog::current_user(self.database).await?);
        let mut sql = pauses_sql(schema, &role);
        if !has_schema {
            sql = format!("CREATE SCHEMA {};\n{sql}", escape_identifier(schema));
        }
        let statement = format!(
            "INSERT INTO {} AS earlier (relay, reason) VALUES ($1, $2)
             ON CONFLICT (relay) DO UPDATE SET reason = coalesce($2, earlier.reason)",
            self.table.quoted()
        );
        let usage = format!(
            "GRANT USAGE ON SCHEMA {} TO {};",
            escape_identifier(schema),
            escape_identifier(&role)
        );
        let work = async {
            if !has_table {
                self.database.run(&format!("create {}", self.table), &sql).await?;
            }
            self.database.query("pause the relay", &statement, &[&self.relay, &reason]).await
        };
        work.await.map(drop).map_err(|fault| match fault.kind {
            FaultKind::Config => fault
                .why("The relay is not paused.")
                .fix(format!("have an administrator run this once:\n{sql}\n{usage}")),
            _ => fault,
        })
    }

    /// The SQL that ends the relay's pause.
    pub fn delete_sql(&self) -> String {
        format!("DELETE FROM {} WHERE relay = {};", self.table.quoted(), escape_literal(self.relay))
    }

    /// The SQL that gives the relay's pause to the name `new`.
    pub fn rename_sql(&self, new: &str) -> String {
        let [old, new] = [self.relay, new].map(escape_literal);
        format!("UPDATE {} SET relay = {new} WHERE relay = {old};", self.table.quoted())
    }

    /// The table's quoted name, if it exists and no other relay is paused.
    pub async fn table_unless_shared(&self) -> Result<Option<String>, Fault> {
        let table = self.table.quoted();
        let statement = format!("SELECT NOT EXISTS (SELECT FROM {table} WHERE relay <> $1)");
        let is_free = self.exists().await?
            && self.database.query_value("look for a pause", &statement, &[&self.relay]).await?;
        Ok(is_free.then_some(table))
    }

    /// Returns whether the relay was paused.
    pub async fn remove(&self) -> Result<bool, Fault> {
        let statement = format!("DELETE FROM {} WHERE relay = $1 RETURNING 1", self.table.quoted());
        Ok(self.exists().await?
            && !self
                .database
                .query("resume the relay", &statement, &[&self.relay])
                .await?
                .is_empty())
    }
}
