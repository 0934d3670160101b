//! Compares a table's key with given values, in agreement with ORDER BY.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Database;
use crate::model::{Fault, TableSchema};

const KEY_TYPES: &str = "
    WITH RECURSIVE chain AS (
        SELECT place, atttypid AS oid FROM unnest($2::text[]) WITH ORDINALITY AS key (name, place)
        JOIN pg_attribute ON attrelid = $1 AND attname = name
        UNION ALL
        SELECT place, typbasetype FROM chain JOIN pg_type USING (oid) WHERE typbasetype <> 0)
    SELECT format('%I.%I', nspname, typname), current_schemas(false)::text[],
           CASE WHEN nspname <> ALL(current_schemas(true)) THEN nspname::text END,
           has_schema_privilege(n.oid, 'USAGE')
    FROM chain JOIN pg_type USING (oid) JOIN pg_namespace n ON n.oid = typnamespace
    WHERE typbasetype = 0 ORDER BY place";

#[derive(Clone, Default)]
pub struct KeyOrder {
    /// The key's columns, in the table `t`.
    columns: Vec<String>,
    /// Their base types. `None` if this role may not use the schema of one.
    types: Option<Vec<String>>,
    /// Puts each type's schema on the search path: otherwise a `citext` compares as text. It goes
    /// into the query's own message, because there may be no open transaction.
    pub settings: String,
}

impl KeyOrder {
    pub async fn of(
        database: &Database,
        oid: u32,
        table_schema: &TableSchema,
    ) -> Result<Self, Fault> {
        let names = Vec::from_iter(table_schema.key_names());
        let columns = names.iter().map(|name| format!("t.{}", escape_identifier(name))).collect();
        let rows = database.query("look up a key's types", KEY_TYPES, &[&oid, &names]).await?;
        let mut order = KeyOrder { columns, ..KeyOrder::default() };
        if rows.iter().any(|row| !row.get::<_, bool>(3)) {
            return Ok(order);
        }
        order.types = Some(rows.iter().map(|row| row.get(0)).collect());
        let off_path = Vec::from_iter(rows.iter().filter_map(|row| row.get::<_, Option<&str>>(2)));
        if !off_path.is_empty() {
            let on_path: Vec<&str> = rows[0].get(1);
            let path = Vec::from_iter(on_path.into_iter().chain(off_path).map(escape_identifier));
            order.settings = format!("SET LOCAL search_path = {};", path.join(", "));
        }
        Ok(order)
    }

    /// Continues a WHERE clause, to compare each row's key with `values`. Empty without values.
    pub fn condition<'v>(
        &self,
        operator: &str,
        values: impl Iterator<Item = &'v String>,
    ) -> String {
        // A table that is gone has no types. That must be an error, not a match of every row.
        let mut values = values.peekable();
        if values.peek().is_none() {
            return String::new();
        }
        let pairs = self.columns.iter().zip(values.map(|value| escape_literal(value)));
        let (columns, values): (Vec<_>, Vec<_>) = match &self.types {
            Some(types) => (pairs.zip(types))
                .map(|((column, value), name)| {
                    (format!("{column}::{name}"), format!("{value}::{name}"))
                })
                .unzip(),
            // Arrays compare as ORDER BY does and name no type, but no index finds the first match.
            None => {
                let array = |value: &str, column| format!("ARRAY[coalesce({value}, {column})]");
                pairs.map(|(column, value)| (array("NULL", column), array(&value, column))).unzip()
            }
        };
        format!(" AND ({}) {operator} ({})", columns.join(", "), values.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_whose_table_is_gone_does_not_match_every_row() {
        let order =
            KeyOrder { columns: vec!["id".into()], types: Some(Vec::new()), ..KeyOrder::default() };
        assert_eq!(order.condition("=", ["7".to_owned()].iter()), " AND () = ()");
        assert_eq!(order.condition("=", [].iter()), "");
    }
}
