//! Checks the rules against a table as it is now. A plan is more lenient, since an old change may
//! predate a column.

use super::planner::Planner;
use crate::config::{Rule, Selector, pattern_text};
use crate::model::{Fault, Identity, KeyInfo, TableSchema, nearest, with_suggestion};
use crate::plan::shape::Shape;

/// `table_schema` has the published columns, and `all_columns` those that are left out too.
pub fn check_rules(
    shape: &Shape<'_>,
    table_schema: &TableSchema,
    key_info: &KeyInfo,
    all_columns: &[&str],
) -> Result<(), Fault> {
    let (table, planner) = (&table_schema.table, Planner { shape, table_schema });
    let lacking = |rule: &Rule, (kind, name): (&str, &String), known: &[&str]| {
        let fix = "if it was renamed, write its new name. If only some of the rule's tables have it, set optional = true";
        let what = format!(
            "[[tables.rules]] number {} names {kind} {name} of {table}, which has none",
            rule.number
        );
        (!known.contains(&name.as_str())).then(|| {
            Fault::config(what).fix(with_suggestion(nearest(name, known.iter().copied()), fix))
        })
    };
    let strict = || shape.rules.iter().filter(|rule| !rule.is_optional);
    for rule in strict() {
        let masked = rule.masks.iter().filter_map(|(column, _)| match column {
            Selector::Name(name) => Some(name),
            Selector::Pattern(_) => None,
        });
        let keyed = rule.key_columns.iter().flat_map(|key| &key.names);
        let mut named = masked.chain(rule.renames.keys()).chain(&rule.topic_column).chain(keyed);
        named.find_map(|name| lacking(rule, ("column", name), all_columns)).map_or(Ok(()), Err)?;
    }
    strict().try_for_each(|rule| check_mask_patterns(rule, table_schema, all_columns))?;
    if shape.rules.is_empty()
        && shape.filter().is_none()
        && table_schema.columns.iter().all(|it| shape.mask(&it.name).is_none())
    {
        return Ok(());
    }
    let fields = planner.field_names()?;
    for rule in strict() {
        for (edits, names) in [&rule.key, &rule.value].into_iter().zip(&fields) {
            let known = Vec::from_iter(names.iter().map(String::as_str));
            edits
                .named()
                .find_map(|name| lacking(rule, ("field", name), &known))
                .map_or(Ok(()), Err)?;
        }
    }
    check_table_field(shape, table_schema)?;
    planner.key()?;
    planner.value()?;
    check_routing_columns(shape, table_schema, key_info)
}

/// A pattern that takes no column would leave in the clear what it is meant to hide.
fn check_mask_patterns(
    rule: &Rule,
    table_schema: &TableSchema,
    columns: &[&str],
) -> Result<(), Fault> {
    let TableSchema { table, relatives, .. } = table_schema;
    let tables = [table].into_iter().chain(&relatives.ancestors).filter(|it| rule.matches(it));
    let names = tables.flat_map(|table| columns.iter().map(move |it| format!("{table}.{it}")));
    let names = Vec::from_iter(names);
    for (selector, _) in &rule.masks {
        if let Selector::Pattern(pattern) = selector
            && !names.iter().any(|it| pattern.is_match(it))
        {
            let text = pattern_text(pattern);
            let near = nearest(&text.replace('\\', ""), names.iter().map(String::as_str));
            let fix = "a pattern must match all of schema.table.column. If only some of the rule's tables have such a column, set optional = true";
            let what = format!(
                "[[tables.rules]] number {} masks /{text}/, which is no column of {table}",
                rule.number
            );
            return Err(Fault::config(what).fix(with_suggestion(near, fix)));
        }
    }
    Ok(())
}

/// Kafka Connect's transforms drop that field without a word, so an imported rule may too.
fn check_table_field(shape: &Shape<'_>, table_schema: &TableSchema) -> Result<(), Fault> {
    let is_from_value = shape.key_columns.is_some_and(|key| key.is_from_value);
    match &shape.routing.table_field {
        Some((name, _))
            if (is_from_value || !shape.key.keeps(name)) && !shape.mapping.debezium_quirks =>
        {
            let (table, topic) = (&table_schema.table, &shape.routing.topic);
            Err(Fault::config(format!(
                "{table} may share topic {topic}, and a rule takes {name} out of its key"
            ))
            .why("Rows of one table would replace those of another that have the same key.")
            .fix("keep that field, or set unique_keys = true if the tables' keys never collide"))
        }
        _ => Ok(()),
    }
}

/// A delete has only the replica identity, so a key or a topic from other columns would be wrong.
/// Debezium publishes it all the same.
fn check_routing_columns(
    shape: &Shape<'_>,
    table_schema: &TableSchema,
    key_info: &KeyInfo,
) -> Result<(), Fault> {
    let table = &table_schema.table;
    if let Some(column) = shape
        .topic_column
        .filter(|it| shape.mask(it).is_some() || table_schema.index_of(it).is_none())
    {
        return Err(Fault::config(format!(
            "the topic of {table} comes from column {column}, which is missing, masked or left out"
        ))
        .fix("name a published column in tables.rules.topic_column"));
    }
    let Identity::Columns(identity) = &key_info.identity else { return Ok(()) };
    let mut routing = shape.key_columns.iter().flat_map(|key| &key.names).chain(shape.topic_column);
    match routing.find(|column| !identity.contains(column) && !shape.mapping.debezium_quirks) {
        Some(column) => Err(Fault::config(format!("the key or the topic of {table} comes from column {column}, which is not in its replica identity"))
            .why("A delete would not have its value.")
            .fix(format!("ALTER TABLE {} REPLICA IDENTITY FULL;", table.quoted()))),
        None => Ok(()),
    }
}
