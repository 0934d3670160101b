//! Reads the schema that a captured table's records are encoded with.

use crate::model::{CapturedTable, Fault, KeyInfo, Relation, TableSchema};
use crate::postgres::{Database, catalog, columns};

/// The table schema as `database` sees it. `None` if the table is gone or lost a key column.
pub async fn table_schema(
    database: &Database,
    table: &CapturedTable,
) -> Result<Option<TableSchema>, Fault> {
    let relation = catalog::describe(database, &table.name).await?;
    // A column that the catalog scan did not see may be an excluded one under a new name.
    let is_scanned = |relation: &Relation| {
        let mut columns = relation.columns.iter();
        !table.has_excluded_columns || columns.all(|it| table.key_info.columns.contains(&it.name))
    };
    let Some(relation) = relation.filter(is_scanned) else { return Ok(None) };
    let table_schema = describe_schema(database, &relation, Some(&table.key_info)).await?;
    let has_same_key = table_schema.key_names().eq(&table.key_info.key);
    Ok(has_same_key.then(|| table_schema.without(&table.withheld).0))
}

/// The table schema of a relation's rows, which may be older than the catalog and the `key_info`.
pub async fn describe_schema(
    database: &Database,
    relation: &Relation,
    key_info: Option<&KeyInfo>,
) -> Result<TableSchema, Fault> {
    let name =
        database.query_one("look up a table", "SELECT current_database()::text", &[]).await?;
    let mut columns = columns::describe(database, relation).await?;
    let key = KeyInfo::indexes(key_info, relation);
    // Key columns are NOT NULL, even if retyped or renamed since. An optional field would change
    // the key's bytes, and register a schema version that the next one is not compatible with.
    key.iter().for_each(|at| columns[*at].not_null = true);
    Ok(TableSchema { database: name.get(0), table: relation.table.clone(), columns, key })
}
