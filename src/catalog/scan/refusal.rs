//! Checks that a table's changes can be published, and explains why not. No I/O.

use std::collections::HashMap;

use postgres_protocol::escape::escape_identifier;

use super::children::STRICT_ON_GENERATED_SINCE_VERSION;
use crate::catalog::hierarchy::{TableHierarchy, listed};
use crate::config::Tables;
use crate::model::{Fault, Identity, TableName, nearest, with_suggestion};
use crate::plan::exclusions::keeps_column;
use crate::postgres::publication::{OTHER_READERS, column_list};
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
    pub version: i32,
    pub needs_rows: bool,
}

impl TableCheck<'_> {
    /// Whether a column is in the records' values.
    fn keeps_column(&self, column: &str) -> bool {
        keeps_column(self.tables, &self.table.name, column)
            && !self.excluded_columns.iter().any(|name| name == column)
    }

    /// Checks the table's definition. Call before the table is added to any publication.
    pub fn check_definition(&self) -> Result<(), Fault> {
        let table = self.table;
        self.check_named_columns()?;
        let root = &self.facts[&table.oid];
        if let Some(column) =
            root.key_info.key.iter().find(|it| root.generated_columns.contains(it))
        {
            return Err(Fault::config(format!(
                "the key of {} has generated column {column}",
                table.name
            ))
            .why("The WAL does not carry its values.")
            .fix(self.or_leave_out("give it a key of plain columns,")));
        }
        if table.is_partitioned && root.primary_key.is_empty() {
            return Err(Fault::config(format!("{} is partitioned, and has no primary key", table.name))
                .why("A new partition would have no replica identity, and PostgreSQL would refuse its UPDATE and DELETE.")
                .fix(self.or_leave_out("give it one,")));
        }
        if root.has_row_security && self.needs_rows {
            return Err(Fault::config(format!(
                "row security on {} applies to the relay's role",
                table.name
            ))
            .why("A snapshot would lack the rows that it hides.")
            .fix(self.or_leave_out("Kafka gets the changes of every row, whatever the policies say. If all rows may be \
                 published, give the role BYPASSRLS;",
            )));
        }
        self.hierarchy.with_partitions(table).iter().try_for_each(|it| self.check_member(it))?;
        let is_needed = |column: &&String| {
            root.key_info.key.contains(column)
                || root.key_info.columns.contains(column) && self.keeps_column(column)
        };
        match root.forbidden_columns.iter().find(is_needed) {
            Some(column) if self.needs_rows => Err(Fault::config(format!(
                "the relay's role may not read column {column} of {}",
                table.name
            ))
            .why("Its existing rows could not be published.")
            .fix(format!(
                "if the column is private and not in the key, add {}.{column} to tables.exclude_columns; \
                 if it may be published, grant the role SELECT on it and USAGE on its schema",
                table.name
            ))),
            _ => Ok(()),
        }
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
    fn check_member(&self, member: &Entry) -> Result<(), Fault> {
        let table = self.table;
        let (name, alter) = (&member.name, format!("ALTER TABLE {}", member.name.quoted()));
        let (root, own) = (&self.facts[&table.oid].key_info, &self.facts[&member.oid]);
        let identity = &own.key_info.identity;
        let generated = own.generated_columns.iter().find(|column| match identity {
            Identity::Columns(columns) => columns.contains(column),
            _ => true,
        });
        // Skips intermediate levels: rows are in the leaves, and are described by the root.
        if member.is_partitioned && member.oid != table.oid {
            return Ok(());
        }
        let fault = if !member.writes_wal {
            Fault::config(format!("{name} writes no WAL"))
                .why("Its changes would never reach Kafka. SET LOGGED locks the table while it rewrites it.")
                .fix(self.or_leave_out(&format!("{alter} SET LOGGED;")))
        } else if *identity == Identity::Nothing {
            let fix = match own.primary_key.is_empty() {
                true => format!("give it a primary key, or {alter} REPLICA IDENTITY FULL;"),
                false => {
                    format!("{alter} REPLICA IDENTITY DEFAULT; or FULL if its key is deferrable,")
                }
            };
            Fault::config(format!("{name} has no replica identity"))
                .why(WOULD_FAIL)
                .fix(self.or_leave_out(&fix))
        } else if let Some(column) =
            generated.filter(|_| self.version >= STRICT_ON_GENERATED_SINCE_VERSION)
        {
            Fault::config(format!("the replica identity of {name} has generated column {column}"))
                .why(WOULD_FAIL)
                .fix(self.or_leave_out(&format!(
                    "{alter} REPLICA IDENTITY DEFAULT; with a primary key,"
                )))
        } else if *identity != root.identity && *identity != Identity::Full {
            Fault::config(format!(
                "partition {name} has another replica identity than {}",
                table.name
            ))
            .why("Columns missing from this partition's old rows would be published as NULL.")
            .fix(format!("{alter} REPLICA IDENTITY FULL;"))
        } else {
            return Ok(());
        };
        Err(fault)
    }

    fn or_leave_out(&self, fix: &str) -> String {
        let table = self.table;
        let is_named = self.tables.named().any(|name| *name == table.name);
        let how =
            if is_named { "take it out of tables.include" } else { "add it to tables.exclude" };
        format!("{fix} or {how} ({})", table.name)
    }

    /// Blocks unless the publication sends all of the table's changes. Returns its `listing`.
    pub fn check_coverage(&self, publication: &Publication) -> Result<u32, Fault> {
        let (table, name) = (self.table, &self.table.name);
        let alter = format!("ALTER PUBLICATION {}", escape_identifier(&self.tables.publication));
        let add = format!("{alter} ADD TABLE {};", listed(table));
        let add_again = |columns: Option<Vec<String>>| {
            let list = columns.as_deref().map(column_list).unwrap_or_default();
            let table = listed(table);
            format!("BEGIN; {alter} DROP TABLE {table}; {alter} ADD TABLE {table}{list}; COMMIT;")
        };
        let block_as = |problem: String, why: &str, fix: String| {
            Err(Fault::block(format!("publication \"{}\" {problem}", self.tables.publication))
                .why(why)
                .fix(fix))
        };
        let why = match self.tables.owns_publication {
            true => "Changes made now would never reach Kafka.".into(),
            false => format!("Changes made now would never reach Kafka. {OTHER_READERS}"),
        };
        let block = |problem, fix| block_as(problem, &why, fix);
        let needed = ["insert", "update", "delete"]
            .into_iter()
            .chain(self.tables.truncates.then_some("truncate"));
        let mut lacking = needed.filter(|it| !publication.operations.iter().any(|has| has == it));
        let mut ancestors = self.hierarchy.ancestors(table);
        let listed_root =
            ancestors.find(|it| TableHierarchy::own_listing(it, publication).is_some());
        let key_info = &self.facts[&table.oid].key_info;
        let own = publication.listings.get(&table.oid);
        let left_out = own.and_then(|own| own.columns.as_ref()).and_then(|published| {
            let is_used = |it: &&String| key_info.key.contains(it) || self.keeps_column(it);
            key_info.columns.iter().filter(is_used).find(|column| !published.contains(column))
        });

        if self.hierarchy.is_excepted(table, publication) {
            let fix = "take it out of the publication's EXCEPT list if it may be published, or leave it out with tables.exclude";
            return block(format!("excepts {name}"), fix.into());
        }
        let Some(listing) = self.hierarchy.listing(table, publication) else {
            return block(format!("does not have {name}"), add);
        };
        if let Some(operation) = lacking.next() {
            let fix = format!(
                "remove tables.publication, so that the relay makes one of its own, which has no row \
                 filter or column list; or, if each of its tables has a replica identity, without which \
                 UPDATE and DELETE would fail, {alter} SET (publish = 'insert, update, delete, truncate');"
            );
            block(format!("does not publish any {operation}"), fix)
        } else if table.is_partitioned && !publication.sends_by_root {
            let fix = format!("{alter} SET (publish_via_partition_root = true);");
            block(format!("sends the rows of {name} under the names of its partitions"), fix)
        } else if let Some(root) = listed_root.filter(|_| publication.sends_by_root) {
            let fix = format!(
                "choose {} in tables.include, if the rows of all its partitions may be published",
                root.name
            );
            block(format!("sends the rows of {name} under the name of {}", root.name), fix)
        } else if own.is_some_and(|own| own.is_filtered) {
            let why = format!(
                "The relay cannot apply the filter, so a snapshot would publish the rows that it hides. {OTHER_READERS}"
            );
            let fix = format!(
                "if rows that the filter hides must stay private, take {name} out of tables.include \
                 or add it to tables.exclude. Only if every row may be published: {}",
                add_again(own.and_then(|own| own.columns.clone()))
            );
            block_as(format!("has a row filter on {name}"), &why, fix)
        } else if let Some(column) = left_out {
            let why =
                format!("A snapshot would have the column, and changes would not. {OTHER_READERS}");
            let keep_private = match key_info.key.contains(column) {
                true => format!(
                    "it is in the key, so to keep it private leave {name} out with tables.exclude"
                ),
                false => format!(
                    "to keep it private, add {name}.{column} to tables.exclude_columns, or list the \
                     columns to publish in tables.include_columns"
                ),
            };
            let mut columns = own.and_then(|own| own.columns.clone());
            columns.iter_mut().for_each(|columns| columns.push(column.clone()));
            let fix =
                format!("{keep_private}. Only if it may be published: {}", add_again(columns));
            block_as(format!("leaves out column {column} of {name}"), &why, fix)
        } else {
            Ok(listing)
        }
    }
}

pub fn outbox_without_identity(outbox: &TableName, publication: &str) -> Fault {
    Fault::config(format!(
        "outbox {outbox} has no replica identity, and would share publication {publication}"
    ))
    .why(WOULD_FAIL)
    .fix("give tables.publication another name than postgres.publication")
}
