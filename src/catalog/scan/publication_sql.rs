//! The SQL that gives the captured tables' publication the right tables. No I/O.

use postgres_protocol::escape::escape_identifier;

use crate::catalog::hierarchy::listed;
use crate::model::TableName;
use crate::postgres::publication;
use crate::postgres::table_catalog::Entry;

pub struct PublicationSql {
    /// What the statements create, for messages.
    pub what: String,
    /// Takes tables out.
    pub drop: Option<String>,
    /// Adds tables, or creates the publication with them.
    pub add: Option<String>,
    pub added: Vec<(u32, TableName)>,
}

impl PublicationSql {
    pub(super) fn create<'a>(name: &str, tables: impl Iterator<Item = &'a Entry>) -> Self {
        let (listed, added): (Vec<_>, _) =
            tables.map(|it| (listed(it), (it.oid, it.name.clone()))).unzip();
        let add = Some(publication::create_for_changes_sql(name, &listed));
        PublicationSql { what: format!("publication {name}"), drop: None, add, added }
    }

    pub(super) fn alter<'a>(
        name: &str,
        unwanted: impl Iterator<Item = &'a Entry>,
        missing: impl Iterator<Item = &'a Entry>,
    ) -> Self {
        let alter = |verb, tables: Vec<String>| {
            let publication = escape_identifier(name);
            (!tables.is_empty()).then(|| {
                format!("ALTER PUBLICATION {publication} {verb} TABLE {};", tables.join(", "))
            })
        };
        let (missing, added) = missing.map(|it| (listed(it), (it.oid, it.name.clone()))).unzip();
        PublicationSql {
            what: format!("the list of tables in publication {name}"),
            drop: alter("DROP", unwanted.map(listed).collect()),
            add: alter("ADD", missing),
            added,
        }
    }

    /// What is missing, and all of the statements. `None` if nothing is.
    pub fn all(&self) -> Option<(String, String)> {
        let statements = Vec::from_iter(self.drop.iter().chain(&self.add).map(String::as_str));
        (!statements.is_empty()).then(|| (self.what.clone(), statements.join("\n")))
    }
}
