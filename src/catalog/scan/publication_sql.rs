//! The SQL that gives the captured tables' publication the right tables. No I/O.

use postgres_protocol::escape::escape_identifier;

use super::filters::Filters;
use crate::catalog::hierarchy::listed;
use crate::model::TableName;
use crate::postgres::publication::{self, in_one_statement};
use crate::postgres::table_catalog::{Entry, Publication};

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
    pub(super) fn create<'a>(
        name: &str,
        filters: &Filters,
        tables: impl Iterator<Item = &'a Entry>,
    ) -> Self {
        let (listed, added): (Vec<_>, _) =
            tables.map(|it| (filters.listed(it, None), (it.oid, it.name.clone()))).unzip();
        let add = Some(publication::create_for_changes_sql(name, &listed));
        PublicationSql { what: format!("publication {name}"), drop: None, add, added }
    }

    pub(super) fn alter<'a>(
        (name, publication): (&str, &Publication),
        filters: &Filters,
        unwanted: impl Iterator<Item = &'a Entry>,
        missing: impl Iterator<Item = &'a Entry>,
    ) -> Self {
        let alter = |verb, tables: Vec<String>| {
            let publication = escape_identifier(name);
            (!tables.is_empty()).then(|| {
                format!("ALTER PUBLICATION {publication} {verb} TABLE {};", tables.join(", "))
            })
        };
        let (mut again, mut entries, mut added) = (Vec::new(), Vec::new(), Vec::new());
        for table in missing {
            let listing = publication.listings.get(&table.oid);
            again.extend(listing.map(|_| listed(table)));
            entries.push(filters.listed(table, listing.and_then(|it| it.columns.as_ref())));
            added.push((table.oid, table.name.clone()));
        }
        // A new filter replaces the entry in one transaction, so that no change is left out.
        let add = alter("ADD", entries).map(|add| match alter("DROP", again) {
            Some(drop) => in_one_statement(&format!("BEGIN {drop} {add} END")),
            None => add,
        });
        PublicationSql {
            what: format!("the list of tables in publication {name}"),
            drop: alter("DROP", unwanted.map(listed).collect()),
            add,
            added,
        }
    }

    /// What is missing, and all of the statements. `None` if nothing is.
    pub fn all(&self) -> Option<(String, String)> {
        let statements = Vec::from_iter(self.drop.iter().chain(&self.add).map(String::as_str));
        (!statements.is_empty()).then(|| (self.what.clone(), statements.join("\n")))
    }
}
