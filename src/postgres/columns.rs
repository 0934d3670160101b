//! Adds details from the current catalog to the columns of a relation, which may be from old WAL.

use std::collections::HashMap;

use tokio_postgres::Row;

use super::Database;
use crate::model::{ArrayType, ColumnDefinition, DataType, Fault, Relation, RelationColumn};

/// The maximum nesting of domains and arrays. A type nested deeper is treated as text.
const MAX_NESTING: usize = 64;

const ATTRIBUTES: &str = "
    SELECT a.attname::text, a.atttypid, a.attnotnull, a.attndims::int4,
           CASE WHEN a.attgenerated = '' THEN pg_catalog.pg_get_expr(d.adbin, d.adrelid) END
    FROM pg_catalog.pg_attribute a
    LEFT JOIN pg_catalog.pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped";

/// Selects the given types with their base and element types. A point or an `int2vector` has an
/// element type but is not written as an array. Only a true array is its element's `typarray`.
const TYPES: &str = "
    WITH RECURSIVE wanted(oid) AS (
        SELECT pg_catalog.unnest($1::oid[])
        UNION
        SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END
        FROM wanted JOIN pg_catalog.pg_type t ON t.oid = wanted.oid
    )
    SELECT t.oid,
           CASE WHEN t.typtype = 'b' OR n.nspname = 'pg_catalog' THEN t.typname::text
                ELSE n.nspname || '.' || t.typname END,
           NULLIF(t.typbasetype, 0), t.typtypmod, t.typnotnull, t.typndims,
           (SELECT e.oid FROM pg_catalog.pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid),
           t.typdelim,
           CASE WHEN t.typtype = 'e' THEN ARRAY(
               SELECT enumlabel::text FROM pg_catalog.pg_enum
               WHERE enumtypid = t.oid ORDER BY enumsortorder) END,
           CASE WHEN t.oid = 'pg_catalog.money'::regtype
                THEN pg_catalog.scale(1::pg_catalog.money::numeric) END
    FROM wanted JOIN pg_catalog.pg_type t ON t.oid = wanted.oid
    JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace";

struct Type {
    name: String,
    /// A domain's base type. The next three fields also apply only to domains.
    base: Option<u32>,
    modifier: i32,
    not_null: bool,
    dimensions: i32,
    element: Option<u32>,
    delimiter: i8,
    labels: Option<Vec<String>>,
    money_scale: Option<i32>,
}

impl Type {
    fn of(row: &Row) -> Type {
        Type {
            name: row.get(1),
            base: row.get(2),
            modifier: row.get(3),
            not_null: row.get(4),
            dimensions: row.get(5),
            element: row.get(6),
            delimiter: row.get(7),
            labels: row.get(8),
            money_scale: row.get(9),
        }
    }
}

/// Returns a definition for each of the relation's columns, in order. A column that has since been
/// dropped or changed type is nullable and has no default. A dropped type is treated as text.
pub async fn describe(
    database: &Database,
    relation: &Relation,
) -> Result<Vec<ColumnDefinition>, Fault> {
    let doing = "read a table's columns";
    let oids: Vec<u32> = relation.columns.iter().map(|column| column.type_oid).collect();
    let attributes = database.query(doing, ATTRIBUTES, &[&relation.oid]).await?;
    let attributes: HashMap<(&str, u32), &Row> =
        attributes.iter().map(|row| ((row.get(0), row.get(1)), row)).collect();
    let types = database.query(doing, TYPES, &[&oids]).await?;
    let types: HashMap<u32, Type> = types.iter().map(|row| (row.get(0), Type::of(row))).collect();

    let define = |column: &RelationColumn| {
        let attribute = attributes.get(&(column.name.as_str(), column.type_oid));
        let is_required_domain = types.get(&column.type_oid).is_some_and(|it| it.not_null);
        let dimensions = attribute.map_or(0, |row| row.get(3));
        ColumnDefinition {
            name: column.name.clone(),
            not_null: attribute.is_some_and(|row| is_required_domain || row.get::<_, bool>(2)),
            data_type: resolve(column, dimensions, &types).unwrap_or(DataType::named("text")),
            default: attribute.and_then(|row| row.get(4)),
        }
    };
    Ok(relation.columns.iter().map(define).collect())
}

fn resolve(
    column: &RelationColumn,
    mut dimensions: i32,
    types: &HashMap<u32, Type>,
) -> Option<DataType> {
    let (mut oid, mut modifier) = (column.type_oid, column.type_modifier);
    let (mut is_domain, mut array) = (false, None);
    for _ in 0..MAX_NESTING {
        let found = types.get(&oid)?;
        if let Some(base) = found.base {
            (oid, is_domain) = (base, true);
            modifier = if modifier < 0 { found.modifier } else { modifier };
            dimensions = dimensions.max(found.dimensions);
        } else if let Some(element) = found.element.filter(|_| array.is_none()) {
            (oid, is_domain) = (element, false);
            array = Some(ArrayType {
                dimensions: dimensions.clamp(1, u8::MAX.into()) as u8,
                delimiter: char::from(found.delimiter.cast_unsigned()),
            });
        } else {
            return Some(DataType {
                name: found.name.clone(),
                modifier,
                is_domain,
                labels: found.labels.clone(),
                money_scale: found.money_scale.and_then(|scale| scale.try_into().ok()),
                array,
            });
        }
    }
    None
}
