//! Keeps excluded tables and columns excluded, under whatever name their rows arrive.
//!
//! The configuration excludes by name, and names change. So an exclusion applies to every name that
//! the relay has seen for the table, its ancestors or the column. So does a mask or a row filter,
//! except that a masked column is left out under any other name.

use std::collections::HashMap;
use std::sync::Mutex;

use super::hierarchy::TableHierarchy;
use super::wanted::is_wanted;
use crate::config::{Config, Tables};
use crate::model::{
    ColumnHistory, Exclusions, Fault, Relation, Relatives, TableHistory, TableName, TableSchema,
    lock,
};
use crate::plan::Shape;
use crate::plan::exclusions::{excluded_as, exposed_key};
use crate::postgres::Database;
use crate::postgres::table_catalog::{self, Columns, Entry};

/// The exclusions as they apply to a set of tables, with those tables' current columns.
pub struct ResolvedExclusions<'a> {
    tables: &'a Tables,
    known: &'a Mutex<Exclusions>,
    pub columns: HashMap<u32, Columns>,
}

impl<'a> ResolvedExclusions<'a> {
    /// Adds the names in `hierarchy` to the `known` history. `earlier` is one table as the stream
    /// describes it.
    pub async fn resolve(
        config: &Config,
        tables: &'a Tables,
        database: &Database,
        known: &'a Mutex<Exclusions>,
        hierarchy: &TableHierarchy,
        earlier: Option<&Relation>,
    ) -> Result<ResolvedExclusions<'a>, Fault> {
        let mut resolved = ResolvedExclusions { tables, known, columns: HashMap::new() };
        if !tables.has_exclusions() {
            lock(known).0.clear();
            return Ok(resolved);
        }
        let may_be_published = |it: &&Entry| {
            is_wanted(config, &it.name)
                || it.has_had_children
                || !it.parents.is_empty()
                || earlier.is_some()
                || lock(known).0.contains_key(&it.oid)
        };
        let oids: Vec<_> = hierarchy.all().filter(may_be_published).map(|it| it.oid).collect();
        resolved.columns = table_catalog::columns(database, &oids).await?;
        let known = &mut *lock(known);
        // Parents first, and then the tables that may have been detached from one.
        let mut entries = Vec::from_iter(hierarchy.all());
        entries.sort_by_cached_key(|it| (!it.has_had_children, hierarchy.above(it).len(), it.oid));
        for entry in entries {
            let earlier = earlier.filter(|relation| relation.oid == entry.oid);
            let history = resolved.history(known, hierarchy, entry, earlier);
            match history.names.is_empty() {
                true => known.0.remove(&entry.oid),
                false => known.0.insert(entry.oid, history),
            };
        }
        Ok(resolved)
    }

    fn history(
        &self,
        known: &Exclusions,
        hierarchy: &TableHierarchy,
        entry: &Entry,
        earlier: Option<&Relation>,
    ) -> TableHistory {
        let no_columns = Columns::default();
        let current = self.columns.get(&entry.oid).unwrap_or(&no_columns);
        let mut all_columns = Vec::from_iter(current.names.values().cloned());
        all_columns.sort_unstable();
        let above = hierarchy.above(entry);
        let mut inherited = Vec::from_iter(above.iter().filter_map(|it| known.0.get(&it.oid)));
        if current.may_have_been_child && !entry.has_had_children {
            inherited.extend(known.0.values().filter(|it| it.shared_columns == all_columns));
        }

        let mut history = known.0.get(&entry.oid).cloned().unwrap_or_default();
        let names =
            above.iter().map(|it| &it.name).chain([&entry.name]).chain(earlier.map(|it| &it.table));
        add_new(&mut history.names, names.chain(inherited.iter().flat_map(|it| &it.names)));
        for (number, name) in &current.names {
            let at =
                history.columns.iter().position(|it| it.number == *number).unwrap_or_else(|| {
                    history.columns.push(ColumnHistory {
                        number: *number,
                        names: vec![],
                        was_in_key: None,
                    });
                    history.columns.len() - 1
                });
            let of_parents = inherited.iter().flat_map(|it| &it.columns);
            let of_parents = of_parents.filter(|it| it.names.contains(name));
            let names = [name].into_iter().chain(of_parents.flat_map(|it| &it.names));
            add_new(&mut history.columns[at].names, names);
        }

        if let Some(earlier) = earlier {
            self.add_former_names(&mut history, earlier, current);
        }

        let TableHistory { names, columns, .. } = &mut history;
        let excludes = |table: &TableName, column: &ColumnHistory| {
            column.names.iter().any(|name| self.tables.hides_column(table, name))
        };
        columns.retain(|column| names.iter().any(|table| excludes(table, column)));
        names.retain(|it| {
            self.tables.excludes(it)
                || self.tables.filters(it)
                || columns.iter().any(|column| excludes(it, column))
        });
        if entry.has_had_children {
            history.shared_columns = all_columns;
        }
        history
    }

    /// Handles an excluded column name that the stream has and the catalog never showed. The stream
    /// has no column numbers, so it may now be any column that the stream lacks.
    fn add_former_names(&self, history: &mut TableHistory, earlier: &Relation, current: &Columns) {
        let TableHistory { names: table_names, columns, .. } = history;
        let stream_names = || earlier.columns.iter().map(|column| &column.name);
        for former in stream_names() {
            if columns.iter().any(|it| it.names.contains(former))
                || !table_names.iter().any(|table| self.tables.hides_column(table, former))
            {
                continue;
            }
            for column in columns.iter_mut() {
                let name = current.names.get(&column.number);
                if let Some(name) = name.filter(|name| stream_names().all(|it| it != *name)) {
                    tracing::warn!(
                        "leaving out column {name} of {}, which may have been the excluded {former}",
                        earlier.table
                    );
                    column.names.push(former.clone());
                }
            }
        }
    }

    /// Marks the tables that were dropped. `hierarchy` must have every table of the database.
    pub fn note_dropped(&self, hierarchy: &TableHierarchy) {
        for (oid, history) in &mut lock(self.known).0 {
            history.is_dropped = hierarchy.find(*oid).is_none();
        }
    }

    /// The excluded name that the table or an ancestor has or had. `None` if `tables.include` names
    /// the table, which overrides the exclusion.
    pub fn excluded_as(&self, oid: u32, name: &TableName) -> Option<TableName> {
        excluded_as(self.tables, &lock(self.known), oid, name)
    }

    pub fn excluded_columns(&self, oid: u32) -> Vec<ColumnHistory> {
        lock(self.known).0.get(&oid).map(|it| it.columns.clone()).unwrap_or_default()
    }

    /// The other names under which a rule may apply to the table that has or had this `name`.
    pub fn relatives(
        &self,
        (oid, name): (u32, &TableName),
        ancestors: Vec<TableName>,
    ) -> Relatives {
        if self.tables.rules.is_empty() {
            return Relatives::default();
        }
        let mut former =
            lock(self.known).0.get(&oid).map(|it| it.names.clone()).unwrap_or_default();
        former.retain(|it| it != name && !ancestors.contains(it));
        Relatives { ancestors, former }
    }

    /// Whether a column is published under a mask, and has never been an excluded one.
    pub fn is_masked(&self, oid: u32, shape: &Shape<'_>, column: &str) -> bool {
        let is_excluded = |TableHistory { names, columns, .. }: &TableHistory| {
            let own = columns.iter().filter(|it| it.names.iter().any(|name| name == column));
            own.flat_map(|it| &it.names)
                .any(|name| names.iter().any(|table| self.tables.excludes_column(table, name)))
        };
        shape.mask(column).is_some() && !lock(self.known).0.get(&oid).is_some_and(is_excluded)
    }

    /// Blocks if a column of the key is among the `withheld` ones, and may be masked under another name.
    pub fn check_masked_key(
        &self,
        oid: u32,
        schema: &TableSchema,
        withheld: &[String],
    ) -> Result<(), Fault> {
        let Some(column) = exposed_key(self.tables, &lock(self.known), oid, schema, withheld)
        else {
            return Ok(());
        };
        Err(Fault::block(format!("column {column} is in the key of {}, and may be a masked one under a new name", schema.table))
            .why("Every record's key would publish it.")
            .fix(format!("add {column} = \"hash\" to the rule's masks, or take the mask out if it may be published")))
    }

    /// Whether a dropped table that was never seen may have held excluded rows or columns.
    pub fn may_have_been_member(&self, oid: u32, columns: &[&str]) -> bool {
        let known = lock(self.known);
        let shares_columns = |it: &TableHistory| {
            it.shared_columns.iter().filter(|name| columns.contains(&name.as_str())).count() * 2
                > it.shared_columns.len()
        };
        !known.0.contains_key(&oid) && known.0.values().any(shares_columns)
    }

    /// Blocks if an excluded column has become part of the key, since a record's key includes even
    /// excluded columns.
    pub fn check_key(&self, oid: u32, table: &TableName, key: &[&str]) -> Result<(), Fault> {
        let mut known = lock(self.known);
        for column in known.0.get_mut(&oid).into_iter().flat_map(|it| &mut it.columns) {
            let in_key = column.names.iter().find(|name| key.contains(&name.as_str()));
            if let (false, Some(name)) =
                (*column.was_in_key.get_or_insert(in_key.is_some()), in_key)
            {
                return Err(Fault::block(format!(
                    "the excluded column {name} has become part of the key of {table}"
                ))
                .why("Every record's key would publish it.")
                .fix("give the table a key without it, or leave the table out with tables.exclude. Take the column out of tables.exclude_columns only if it may be published"));
            }
        }
        Ok(())
    }
}

fn add_new<'a, T: Clone + PartialEq + 'a>(list: &mut Vec<T>, items: impl Iterator<Item = &'a T>) {
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
