//! Reads the schema that a captured table's records are encoded with.

use std::collections::BTreeMap;

use crate::model::{
    CapturedTable, CatalogColumn, DataType, Fault, Lsn, Relation, TableSchema, form,
};
use crate::postgres::{Database, catalog, columns};

/// The table schema as `database` sees it. `None` if the table is gone, or one of its columns has
/// changed since the catalog scan.
pub async fn table_schema(
    database: &Database,
    table: &CapturedTable,
) -> Result<Option<TableSchema>, Fault> {
    let scanned = &table.key_info.columns;
    let relation = catalog::describe_with(database, &table.name, scanned).await?;
    // A column that the catalog scan did not see may be an excluded one under a new name.
    let is_scanned = |relation: &Relation| {
        !table.has_excluded_columns || relation.columns.iter().all(|it| scanned.contains(&it.name))
    };
    let Some(relation) = relation.filter(is_scanned) else { return Ok(None) };
    let index = |name: &String| relation.columns.iter().position(|it| it.name == *name);
    let Some(key) = table.key_info.key.iter().map(index).collect() else { return Ok(None) };
    let table_schema = describe_schema(database, &relation, key, &BTreeMap::new()).await?;
    // Rows that were read between a migration and its undoing would go unnoticed.
    let is_unaltered = table.columns.iter().all(|CatalogColumn { definition: then, .. }| {
        table_schema
            .columns
            .iter()
            .any(|it| it.name == then.name && form(&it.data_type) == form(&then.data_type))
    });
    let table_schema = TableSchema { relatives: table.relatives.clone(), ..table_schema };
    Ok(is_unaltered.then(|| table_schema.without(&table.withheld).0))
}

/// The table schema of a relation's rows, which may be older than the catalog.
pub async fn describe_schema(
    database: &Database,
    relation: &Relation,
    key: Vec<usize>,
    former_types: &BTreeMap<u32, (DataType, Option<Lsn>)>,
) -> Result<TableSchema, Fault> {
    let name =
        database.query_one("look up a table", "SELECT current_database()::text", &[]).await?;
    let mut columns = columns::describe_with(database, relation, former_types).await?;
    // Key columns are NOT NULL, even if retyped or renamed since. An optional field would change
    // the key's bytes, and register a schema version that the next one is not compatible with.
    key.iter().for_each(|at| columns[*at].not_null = true);
    Ok(TableSchema::new(name.get(0), relation.table.clone(), columns, key))
}
