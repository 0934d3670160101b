//! Applies the exclusions that the relay knows of, under every name that a table or a column has had.
//!
//! A masked column counts as excluded under any name that its mask does not cover.

use super::shape::Shape;
use crate::config::Tables;
use crate::model::{CapturedTable, Exclusions, TableHistory, TableName, TableSchema};

/// Whether a column is in a record's value. Key columns are in the record's key regardless.
pub fn keeps_column(tables: &Tables, table: &TableName, column: &str) -> bool {
    tables.includes_column(table, column) && !tables.excludes_column(table, column)
}

/// The excluded name that the table or an ancestor has or had. `None` if `tables.include` names the
/// table, which overrides the exclusion.
pub fn excluded_as(
    tables: &Tables,
    known: &Exclusions,
    oid: u32,
    name: &TableName,
) -> Option<TableName> {
    if tables.named().any(|it| it == name) {
        return None;
    }
    let mut names = known.0.get(&oid).into_iter().flat_map(|it| &it.names).chain([name]);
    names.find(|it| tables.excludes(it)).cloned()
}

/// Whether the table is excluded, or has an excluded column under a name that `is_published`.
pub(super) fn has_exclusion(
    tables: &Tables,
    known: &Exclusions,
    oid: u32,
    name: &TableName,
    is_published: impl Fn(&str) -> bool,
) -> bool {
    let columns = known.0.get(&oid).into_iter().flat_map(|it| &it.columns);
    excluded_as(tables, known, oid, name).is_some()
        || columns.flat_map(|it| &it.names).any(|name| is_published(name))
}

/// The columns to leave out of a stored change, which uses the names from when it was stored.
/// `None` if its table is no longer captured, and may be an excluded one under a new name, or if its
/// key would expose a masked column.
pub(super) fn withheld_from_stored(
    tables: &Tables,
    known: &Exclusions,
    captured: &[CapturedTable],
    table_schema: &TableSchema,
) -> Option<Vec<String>> {
    let Some(table) = captured.iter().find(|it| it.name == table_schema.table) else {
        let has_name = |it: &TableHistory| it.names.contains(&table_schema.table) && it.is_dropped;
        return (known.is_empty() || known.0.values().any(has_name)).then(Vec::new);
    };
    let excluded = known.0.get(&table.oid).map_or(&[][..], |it| &it.columns);
    let names = || table_schema.columns.iter().map(|column| &column.name);
    let is_one_missing = excluded.iter().any(|it| names().all(|name| !it.names.contains(name)));
    let is_withheld = |name: &&String| {
        table.withheld.contains(name)
            || excluded.iter().any(|it| it.names.contains(name))
            || is_one_missing && !table.key_info.columns.contains(name)
    };
    let shape = Shape::of(tables, table_schema);
    let is_exposed = |name: &&String| {
        keeps_column(tables, &table_schema.table, name)
            && shape.mask(name).is_none()
            && !table_schema.masked.contains_key(*name)
    };
    let withheld = Vec::from_iter(names().filter(is_exposed).filter(is_withheld).cloned());
    exposed_key(tables, known, table.oid, table_schema, &withheld).is_none().then_some(withheld)
}

/// A column of the key that is among the `withheld` ones, and may be a masked one. A key keeps all of
/// its columns, so it cannot be left out.
pub fn exposed_key<'a>(
    tables: &Tables,
    known: &Exclusions,
    oid: u32,
    table_schema: &'a TableSchema,
    withheld: &[String],
) -> Option<&'a String> {
    let TableHistory { names, columns, .. } = known.0.get(&oid)?;
    let is_masked = |column: &String| names.iter().any(|table| tables.masks_column(table, column));
    let has_masks = columns.iter().flat_map(|column| &column.names).any(is_masked);
    table_schema.key_names().find(|name| has_masks && withheld.contains(name))
}

/// Whether `table` publishes rows or columns that are excluded from `member`: the table itself, or
/// one of its partitions or children.
pub fn misses_exclusion_of(
    tables: &Tables,
    known: &Exclusions,
    table: &CapturedTable,
    (oid, member): (u32, &TableName),
) -> bool {
    let shape = Shape::new(tables, &table.database, &table.name, &table.relatives);
    let is_published = |name: &str| {
        keeps_column(tables, &table.name, name)
            && !table.withheld.iter().any(|it| it == name)
            && shape.mask(name).is_none()
    };
    has_exclusion(tables, known, oid, member, is_published)
}

/// Whether the stream has shown an exclusion on the table or a member since it was scanned.
pub fn has_new_exclusion(tables: &Tables, known: &Exclusions, table: &CapturedTable) -> bool {
    let members = (table.members.iter())
        .filter(|it| table.is_partitioned || table.children.contains(&it.oid))
        .map(|it| (it.oid, &it.name));
    let mut sources = members.chain([(table.oid, &table.name)]);
    sources.any(|member| misses_exclusion_of(tables, known, table, member))
}
