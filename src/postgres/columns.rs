//! Reads the definitions of columns: those of a table now, or of a relation from old WAL.

use std::collections::{BTreeMap, HashMap};

use tokio_postgres::Row;

use super::Database;
use crate::model::{
    ArrayType, CatalogColumn, ColumnDefinition, DataType, Fault, Lsn, Relation, RelationColumn,
};

/// The maximum nesting of domains and arrays. A type nested deeper is treated as text.
const MAX_NESTING: usize = 64;

// A default names no column, so it is printed without its table, which would have to be locked.
const ATTRIBUTES: &str = "
    SELECT a.attname::text, a.atttypid, a.attnotnull, a.attndims::int4,
           CASE WHEN a.attgenerated = '' THEN pg_catalog.pg_get_expr(d.adbin, 0) END,
           a.attrelid, a.attnum, a.atttypmod, a.xmin::text::int8
    FROM pg_catalog.pg_attribute a
    LEFT JOIN pg_catalog.pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = ANY($1) AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attrelid, a.attnum";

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
                THEN pg_catalog.scale(1::pg_catalog.money::numeric) END,
           ARRAY(SELECT oid::int8 << 32 | xmin::text::int8 FROM pg_catalog.pg_enum
                 WHERE enumtypid = t.oid ORDER BY oid)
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
    /// Each label's OID, then the transaction that last named it, in one number.
    label_marks: Vec<i64>,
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
            label_marks: row.get(10),
        }
    }
}

async fn types(database: &Database, oids: &[u32]) -> Result<HashMap<u32, Type>, Fault> {
    let rows = database.query("read a table's columns", TYPES, &[&oids]).await?;
    Ok(rows.iter().map(|row| (row.get(0), Type::of(row))).collect())
}

/// Returns a definition for each of the relation's columns, in order. A column that has since been
/// dropped or changed type is nullable and has no default. A dropped type is treated as text.
pub async fn describe(
    database: &Database,
    relation: &Relation,
) -> Result<Vec<ColumnDefinition>, Fault> {
    describe_with(database, relation, &BTreeMap::new()).await
}

/// Like `describe`, but takes a dropped type from the `former` ones.
pub async fn describe_with(
    database: &Database,
    relation: &Relation,
    former: &BTreeMap<u32, (DataType, Option<Lsn>)>,
) -> Result<Vec<ColumnDefinition>, Fault> {
    let attributes =
        database.query("read a table's columns", ATTRIBUTES, &[&[relation.oid].as_slice()]).await?;
    let attributes: HashMap<(&str, u32), &Row> =
        attributes.iter().map(|row| ((row.get(0), row.get(1)), row)).collect();
    let types =
        types(database, &Vec::from_iter(relation.columns.iter().map(|it| it.type_oid))).await?;
    let define = |column: &RelationColumn| {
        let attribute = attributes.get(&(column.name.as_str(), column.type_oid)).copied();
        let mut definition = definition(column, attribute, &types).0;
        if let Some((former, _)) =
            former.get(&column.type_oid).filter(|_| !types.contains_key(&column.type_oid))
        {
            let modifier = if former.is_domain { former.modifier } else { column.type_modifier };
            definition.data_type = DataType { modifier, ..former.clone() };
        }
        definition
    };
    Ok(relation.columns.iter().map(define).collect())
}

/// Returns each table's columns, generated ones included. None has an initial value yet.
pub async fn of_tables(
    database: &Database,
    tables: &[u32],
) -> Result<HashMap<u32, Vec<CatalogColumn>>, Fault> {
    let attributes = database.query("read the tables' columns", ATTRIBUTES, &[&tables]).await?;
    let mut oids = Vec::from_iter(attributes.iter().map(|row| row.get::<_, u32>(1)));
    oids.sort_unstable();
    oids.dedup();
    let types = types(database, &oids).await?;
    let mut columns: HashMap<_, Vec<_>> = HashMap::new();
    for row in &attributes {
        let column = RelationColumn::new(row.get::<_, &str>(0), row.get(1));
        let (definition, label_marks) =
            definition(&RelationColumn { type_modifier: row.get(7), ..column }, Some(row), &types);
        columns.entry(row.get(5)).or_default().push(CatalogColumn {
            number: row.get(6),
            type_oid: row.get(1),
            definition,
            xid: row.get::<_, i64>(8) as u32,
            has_initial_value: false,
            labels: label_marks.iter().map(|mark| ((mark >> 32) as u32, *mark as u32)).collect(),
        });
    }
    Ok(columns)
}

/// Also returns the `label_marks` of the column's enum.
fn definition<'t>(
    column: &RelationColumn,
    attribute: Option<&Row>,
    types: &'t HashMap<u32, Type>,
) -> (ColumnDefinition, &'t [i64]) {
    let is_required_domain = types.get(&column.type_oid).is_some_and(|it| it.not_null);
    let (data_type, label_marks) = resolve(column, attribute.map_or(0, |row| row.get(3)), types)
        .unwrap_or((DataType::named("text"), &[]));
    let definition = ColumnDefinition {
        name: column.name.clone(),
        not_null: attribute.is_some_and(|row| is_required_domain || row.get::<_, bool>(2)),
        data_type,
        default: attribute.and_then(|row| row.get(4)),
    };
    (definition, label_marks)
}

fn resolve<'t>(
    column: &RelationColumn,
    mut dimensions: i32,
    types: &'t HashMap<u32, Type>,
) -> Option<(DataType, &'t [i64])> {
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
            let data_type = DataType {
                name: found.name.clone(),
                modifier,
                is_domain,
                labels: found.labels.clone(),
                money_scale: found.money_scale.and_then(|scale| scale.try_into().ok()),
                array,
            };
            return Some((data_type, &found.label_marks));
        }
    }
    None
}
