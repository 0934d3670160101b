//! Creating and upgrading the relay's own tables.

use postgres_protocol::escape::escape_identifier;

use crate::model::Fault;
use crate::postgres::Database;

/// A released migration never changes. Its version is its index here plus one.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/relay/0001_dead_letters.sql"),
    include_str!("../../migrations/relay/0002_resends.sql"),
];

pub const TABLES: [&str; 3] = ["dead_letters", "migrations", "relays"];

/// How far the tables in a schema have been migrated.
pub struct Installed {
    has_schema: bool,
    version: usize,
}

impl Installed {
    pub const NOTHING: Installed = Installed { has_schema: false, version: 0 };

    pub async fn find(database: &Database, schema: &str) -> Result<Installed, Fault> {
        let doing = "look for the relay's tables";
        let row = database
            .query_one(
                doing,
                "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
                        ARRAY(SELECT tablename::text FROM pg_tables
                              WHERE schemaname = $1::text AND tablename::text = ANY($2) ORDER BY 1)",
                &[&schema, &TABLES.as_slice()],
            )
            .await?;
        let mut installed = Installed { has_schema: row.get(0), version: 0 };
        let found: Vec<&str> = row.get(1);
        if !found.is_empty() {
            check_complete(schema, &found)?;
            let schema = escape_identifier(schema);
            let statement = format!("SELECT coalesce(max(version), 0) FROM {schema}.migrations");
            installed.version =
                database.query_one(doing, &statement, &[]).await?.get::<_, i32>(0) as usize;
        }
        if installed.version > MIGRATIONS.len() {
            return Err(Fault::block(format!(
                "the tables in schema {schema} have version {}",
                installed.version
            ))
            .why(format!("This release knows versions up to {}.", MIGRATIONS.len()))
            .fix("run the release that upgraded them, or a later one"));
        }
        Ok(installed)
    }

    pub fn has_tables(&self) -> bool {
        self.version > 0
    }

    /// Returns the SQL of one transaction that upgrades the tables, or `None` if they are current.
    pub fn upgrade_sql(&self, schema: &str) -> Option<String> {
        let pending = MIGRATIONS.iter().zip(1..).skip(self.version);
        let steps: String = pending
            .map(|(sql, version)| {
                format!("\n{sql}\nINSERT INTO migrations (version) VALUES ({version});\n")
            })
            .collect();
        let schema = escape_identifier(schema);
        // CREATE SCHEMA needs a privilege that the schema's owner may lack, even with IF NOT
        // EXISTS.
        let create = if self.has_schema {
            String::new()
        } else {
            format!("CREATE SCHEMA IF NOT EXISTS {schema};\n")
        };
        (!steps.is_empty())
            .then(|| format!("BEGIN;\n{create}SET LOCAL search_path = {schema};\n{steps}COMMIT;"))
    }
}

fn check_complete(schema: &str, found: &[&str]) -> Result<(), Fault> {
    let Some(lost) = TABLES.iter().find(|table| !found.contains(table)) else { return Ok(()) };
    let found = found.join(" and ");
    Err(Fault::block(format!("schema {schema} has {found}, but no table {lost}"))
        .why("Either it was dropped and dead letters may be gone, or the tables are another program's.")
        .fix(format!(
            "restore {lost}; or, if those tables are another program's, give postgres.schema a schema \
             of its own. Only if they are the relay's, and the dead letters of every relay in the \
             schema may be lost, drop them and run `postrider accept-gap`"
        )))
}

/// Returns the grants that the relay's role needs if it does not own the tables.
pub fn grant_sql(schema: &str, role: &str) -> String {
    let (schema, role) = (escape_identifier(schema), escape_identifier(role));
    format!(
        "GRANT USAGE ON SCHEMA {schema} TO {role};\n\
         GRANT SELECT ON {schema}.migrations TO {role};\n\
         GRANT SELECT, INSERT, UPDATE, DELETE ON {schema}.relays, {schema}.dead_letters TO {role};\n\
         GRANT INSERT, DELETE ON {schema}.resends TO {role};"
    )
}
