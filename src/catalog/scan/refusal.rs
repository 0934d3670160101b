//! Checks that a table's changes can be published, and explains why not. No I/O.

use std::collections::HashMap;

use postgres_protocol::escape::escape_identifier;

use super::children::STRICT_ON_GENERATED_SINCE_VERSION;
use super::filters::{Filters, listing_of};
use crate::catalog::hierarchy::{TableHierarchy, listed};
use crate::catalog::trouble::{Effect, Trouble};
use crate::config::{Selector, Tables};
use crate::model::{Fault, Identity, TableName, nearest, with_suggestion};
use crate::plan::exclusions::keeps_column;
use crate::postgres::table_catalog::{Entry, Publication, TableDetails};

const WOULD_FAIL: &str =
    "In a publication of its changes, PostgreSQL refuses its UPDATE and DELETE.";

/// The checks on one captured table.
pub struct TableCheck<'a> {
    pub table: &'a Entry,
    /// Every name of a column that is excluded from the table or from a member.
    pub excluded_columns: &'a [String],
    pub tables: &'a Tables,
    pub hierarchy: &'a TableHierarchy,
    pub facts: &'a HashMap<u32, TableDetails>,
    pub filters: &'a Filters,
    pub version: i32,
    pub needs_rows: bool,
    pub publication: Option<&'a Publication>,
}

impl TableCheck<'_> {
    /// Whether a column is in the records' values.
    pub fn keeps_column(&self, column: &str) -> bool {
        keeps_column(self.tables, &self.table.name, column)
            && !self.excluded_columns.iter().any(|name| name == column)
    }

    pub fn is_included_by_name(&self, column: &str) -> bool {
        let is_own = |it: &Selector<(TableName, String)>| {
            matches!(it, Selector::Name(_)) && it.matches(&self.table.name, column)
        };
        self.tables.include_columns.iter().flatten().any(is_own)
            && keeps_column(self.tables, &self.table.name, column)
    }

    /// What is wrong with the table's definition. Call before it is added to any publication.
    pub fn troubles(&self) -> Vec<Trouble> {
        let (table, root) = (self.table, &self.facts[&self.table.oid]);
        let members = self.hierarchy.with_partitions(table);
        let mut troubles = Vec::from_iter(members.iter().flat_map(|it| self.member_troubles(it)));
        let mut add = |effect, fault| troubles.push(Trouble::new(&table.name, effect, fault));
        if let Err(fault) = self.check_named_columns().and_then(|()| self.check_filter()) {
            add(Effect::Unpublishable, fault);
        }
        if let Some(column) =
            root.key_info.key.iter().find(|it| root.generated_columns.contains(it))
        {
            let fault =
                Fault::config(format!("the key of {} has generated column {column}", table.name))
                    .why("The WAL does not carry its values.")
                    .fix(self.or_leave_out("give it a key of plain columns,"));
            add(Effect::Unpublishable, fault);
        }
        if table.is_partitioned && root.primary_key.is_empty() {
            let fault = Fault::config(format!("{} is partitioned, and has no primary key", table.name))
                .why("A new partition would have no replica identity, and PostgreSQL would refuse its UPDATE and DELETE.")
                .fix(self.or_leave_out("give it one,"));
            add(Effect::Precaution, fault);
        }
        if let Some(fault) = self.snapshot_obstacle().filter(|_| self.needs_rows) {
            add(Effect::NoSnapshot, fault);
        }
        troubles
    }

    /// What keeps the relay's role from reading the table's rows.
    pub fn snapshot_obstacle(&self) -> Option<Fault> {
        let (name, root) = (&self.table.name, &self.facts[&self.table.oid]);
        if root.has_row_security {
            return Some(Fault::config(format!("row security on {name} applies to the relay's role"))
            .why("A snapshot would lack the rows that it hides.")
            .fix(self.or_leave_out("Kafka gets the changes of every row, whatever the policies say. If all rows may be \
                 published, give the role BYPASSRLS;",
            )));
        }
        let is_needed = |column: &&String| {
            root.key_info.key.contains(column)
                || root.key_info.columns.contains(column) && self.keeps_column(column)
        };
        let column = root.forbidden_columns.iter().find(is_needed)?;
        let grant = format!(
            "GRANT USAGE ON SCHEMA {} and SELECT ON {} to the role",
            escape_identifier(&name.schema),
            name.quoted()
        );
        let fix = match root.key_info.key.contains(column) {
            true => self.or_leave_out(&format!("{grant},")),
            false => format!(
                "if the column is private, add {name}.{column} to tables.exclude_columns; if it may be published, {grant}"
            ),
        };
        let fault =
            Fault::config(format!("the relay's role may not read column {column} of {name}"));
        Some(fault.why("Its existing rows could not be published.").fix(fix))
    }

    /// PostgreSQL joins the filters of the stream's publications with OR, and refuses two column lists.
    fn check_filter(&self) -> Result<(), Fault> {
        let (table, configured) = (self.table, self.filters.configured(self.table));
        configured.cloned().transpose()?;
        let is_narrowed = configured.is_some()
            || listing_of(table, self.publication)
                .is_some_and(|it| it.is_filtered || it.columns.is_some());
        let has_rows = |other: &Publication| {
            self.hierarchy
                .with_all_below(table)
                .iter()
                .any(|it| self.hierarchy.listing(it, other).is_some())
        };
        match is_narrowed && self.filters.other.as_ref().is_some_and(has_rows) {
            true => Err(Fault::config(format!(
                "{} has a row filter or a column list, and postgres.publication has the table too",
                table.name
            ))
            .why("The stream reads both publications, and gets every row that either one sends.")
            .fix(
                "take the table out of that publication, or name another in postgres.publication",
            )),
            false => Ok(()),
        }
    }

    /// A filter may read only the replica identity, and a column list must have all of it.
    fn filter_trouble(&self, member: &Entry, full: Option<String>) -> Option<Trouble> {
        let (name, identity) = (&member.name, &self.facts[&member.oid].key_info.identity);
        let is_outside = |column: &&String| matches!(identity, Identity::Columns(columns) if !columns.contains(column));
        let what = |column| {
            format!(
                "the row filter of {name} reads column {column}, which is not in its replica identity"
            )
        };
        let fix = full.clone().unwrap_or("give it a replica identity with that column,".into());
        let listing = listing_of(self.table, self.publication);
        if let Some(column) = listing.and_then(|it| it.filter_columns.iter().find(is_outside)) {
            return Some(self.writes_fail(member, what(column), &fix).with_sql(full));
        }
        if let Some(column) = self.filters.columns(self.table).iter().find(is_outside) {
            let fault = Fault::config(what(column))
                .why(WOULD_FAIL)
                .fix(format!("{fix} or filter by its key"));
            return Some(
                Trouble::new(&self.table.name, Effect::Unpublishable, fault).with_sql(full),
            );
        }
        let listed = listing?.columns.as_ref()?;
        let what = match identity {
            Identity::Columns(columns) => {
                format!("leaves out column {}", columns.iter().find(|it| !listed.contains(it))?)
            }
            Identity::Full | Identity::Nothing => "is not allowed beside the whole row".into(),
        };
        let what = format!("the column list of {name} {what} of its replica identity");
        Some(self.writes_fail(member, what, "give it a replica identity of listed columns,"))
    }

    /// Checks that each configured column exists. A misspelt name would publish a private column.
    fn check_named_columns(&self) -> Result<(), Fault> {
        let table = self.table;
        let facts = &self.facts[&table.oid];
        let columns =
            || facts.key_info.columns.iter().chain(&facts.generated_columns).map(String::as_str);
        let mut named = self.tables.named_columns().filter(|(of, _)| *of == table.name);
        let Some((of, column)) = named.find(|(_, name)| columns().all(|known| known != name))
        else {
            return Ok(());
        };
        Err(Fault::config(format!("[tables] names column {column} of {of}, which has none")).fix(
            with_suggestion(
                nearest(column, columns()),
                "if the column was renamed, write its new name. Take it out of the list only if it \
                 was dropped, since a renamed column would then be published",
            ),
        ))
    }

    /// Checks the WAL logging and replica identity of `member`: the table or one of its partitions.
    fn member_troubles(&self, member: &Entry) -> Vec<Trouble> {
        let table = self.table;
        // Skips intermediate levels: rows are in the leaves, and are described by the root.
        if member.is_partitioned && member.oid != table.oid {
            return Vec::new();
        }
        let (name, alter) = (&member.name, format!("ALTER TABLE {}", member.name.quoted()));
        let (root, own) = (&self.facts[&table.oid].key_info, &self.facts[&member.oid]);
        let identity = &own.key_info.identity;
        let strict_generated = || {
            own.generated_columns
                .iter()
                .filter(|_| self.version >= STRICT_ON_GENERATED_SINCE_VERSION)
        };
        let generated = strict_generated().find(|column| match identity {
            Identity::Columns(columns) => columns.contains(column),
            _ => true,
        });
        let full =
            strict_generated().next().is_none().then(|| format!("{alter} REPLICA IDENTITY FULL;"));
        let has_plain_key = !own.primary_key.is_empty()
            && !own.has_deferrable_key
            && own.primary_key.iter().all(|it| !own.generated_columns.contains(it));
        let default = has_plain_key.then(|| format!("{alter} REPLICA IDENTITY DEFAULT;"));
        let mut troubles = Vec::new();
        if !member.writes_wal {
            let sql = format!("{alter} SET LOGGED;");
            let fault = Fault::config(format!("{name} writes no WAL"))
                .why("Its changes would never reach Kafka. SET LOGGED locks the table while it rewrites it.")
                .fix(self.or_leave_out(&sql));
            troubles.push(Trouble::new(&table.name, Effect::Unpublishable, fault).with_sql(sql));
        }
        if *identity == Identity::Nothing {
            let fix = match (own.primary_key.is_empty(), &full) {
                (true, Some(full)) => format!("give it a primary key, or {full}"),
                (true, None) => "give it a primary key,".into(),
                (false, _) => {
                    format!("{alter} REPLICA IDENTITY DEFAULT; or FULL if its key is deferrable,")
                }
            };
            let sql = default
                .filter(|_| member.oid == table.oid || root.identity != Identity::Full)
                .or(full);
            troubles.push(
                self.writes_fail(member, format!("{name} has no replica identity"), &fix)
                    .with_sql(sql),
            );
        } else if let Some(column) = generated {
            let what = format!("the replica identity of {name} has generated column {column}");
            let fix = format!("{alter} REPLICA IDENTITY DEFAULT; with a primary key,");
            troubles.push(self.writes_fail(member, what, &fix).with_sql(default));
        } else if *identity != root.identity && *identity != Identity::Full {
            let fault = Fault::config(format!(
                "partition {name} has another replica identity than {}",
                table.name
            ))
            .why("Columns missing from this partition's old rows would be published as NULL.")
            .fix(format!("{alter} REPLICA IDENTITY FULL;"));
            troubles.push(Trouble::new(&table.name, Effect::Unpublishable, fault).with_sql(full));
        } else {
            troubles.extend(self.filter_trouble(member, full));
        }
        troubles
    }

    /// Says so if the `member` is in the publication, where the application already suffers.
    fn writes_fail(&self, member: &Entry, what: String, fix: &str) -> Trouble {
        let checks_identity =
            |it: &&Publication| it.operations.iter().any(|it| it == "update" || it == "delete");
        let publication = (self.publication.filter(checks_identity))
            .filter(|it| member.writes_wal && self.hierarchy.listing(member, it).is_some());
        let fault = match publication {
            None => Fault::config(what).why(WOULD_FAIL).fix(self.or_leave_out(fix)),
            Some(publication) => {
                let name = escape_identifier(&self.tables.publication);
                let fix = match publication.listings.contains_key(&self.table.oid) {
                    true => format!(
                        "{fix} or, if its changes may be missed: ALTER PUBLICATION {name} DROP TABLE {};",
                        listed(self.table)
                    ),
                    false => format!("{fix} or use a publication without it"),
                };
                Fault::config(format!(
                    "{what}, so the application's UPDATE and DELETE on it are failing"
                ))
                .why(format!("PostgreSQL refuses them while it is in publication {name}."))
                .fix(fix)
            }
        };
        Trouble::new(
            &self.table.name,
            Effect::WritesFail { is_published: publication.is_some() },
            fault,
        )
    }

    fn or_leave_out(&self, fix: &str) -> String {
        let table = self.table;
        let is_named = self.tables.is_named(&table.name);
        let how =
            if is_named { "take it out of tables.include" } else { "add it to tables.exclude" };
        format!("{fix} or {how} ({})", table.name)
    }
}

pub fn outbox_without_identity(outbox: &TableName, publication: &str) -> Fault {
    Fault::config(format!(
        "outbox {outbox} has no replica identity, and would share publication {publication}"
    ))
    .why(WOULD_FAIL)
    .fix("give tables.publication another name than postgres.publication")
}
