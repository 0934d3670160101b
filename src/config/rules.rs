//! `[[tables.rules]]`: how the records of some tables differ from the default.

use std::collections::BTreeMap;

use super::fields::{AddedField, FieldEdits, Metadata};
use super::masks::Mask;
use super::names::{self, TopicPart};
use super::record_options::RecordOptions;
use super::release::Release;
use super::rewrite::Rewrite;
use super::selector::Selector;
use super::values::{InvalidValue, Values, invalid};
use crate::model::{Fault, TableName, nearest, with_suggestion};

const PLACEHOLDERS: [&str; 3] = ["database", "schema", "table"];

#[derive(Clone, Debug)]
pub struct Rule {
    /// Its place in the file, from 1.
    pub number: usize,
    pub matches: Vec<Selector<TableName>>,
    except: Vec<Selector<TableName>>,
    /// Whether it may match no table, and its tables may lack the columns that it names.
    pub is_optional: bool,
    pub route: Option<Route>,
    /// The column whose text, unless it is blank, is a record's topic.
    pub topic_column: Option<String>,
    /// A PostgreSQL row filter.
    pub filter: Option<String>,
    /// A pattern matches `schema.table.column`.
    pub masks: Vec<(Selector<String>, Mask)>,
    pub renames: BTreeMap<String, String>,
    pub options: RecordOptions,
    pub replaces_nulls: Option<bool>,
    pub key_columns: Option<KeyColumns>,
    pub key_fields: Option<Vec<AddedField>>,
    pub key: FieldEdits,
    pub value: FieldEdits,
}

/// The columns that records are keyed by, in place of the table's own key.
#[derive(Clone, Debug)]
pub struct KeyColumns {
    pub names: Vec<String>,
    /// As Kafka Connect's `ValueToKey`: the schema has no name, and a change of these columns is an
    /// update like any other.
    pub is_from_value: bool,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub topic: NewTopic,
    /// Whether the keys of the tables that share the topic never collide.
    pub has_unique_keys: bool,
    /// The name of the key's field that tells such tables apart, if the rule gives one.
    pub table_field: Option<String>,
    /// Rewrites that field's value.
    pub table_rewrite: Option<Rewrite>,
    /// Whether the schemas of the key and of the value are named after the new topic.
    pub renames_schemas: [bool; 2],
}

#[derive(Clone, Debug)]
pub enum NewTopic {
    Template(Vec<TopicPart>),
    /// Applies to the topic that the earlier rules have given.
    Rewrite(Rewrite),
}

impl Rule {
    pub fn matches(&self, table: &TableName) -> bool {
        self.matches.iter().any(|it| it.matches(table))
            && !self.except.iter().any(|it| it.matches(table))
    }

    /// The mask for a column of a `table` that the rule matches. A name wins over a pattern.
    pub fn mask(&self, table: &TableName, column: &str) -> Option<&Mask> {
        let mut masks = self.masks.iter();
        let found = masks.find(|(selector, _)| match selector {
            Selector::Name(name) => name == column,
            Selector::Pattern(pattern) => pattern.is_match(&format!("{table}.{column}")),
        });
        found.map(|(_, mask)| mask)
    }

    pub fn read(values: Values, number: usize, release: Release) -> Result<Rule, Fault> {
        let key = |name: &str| format!("tables.rules.{name}");
        let matches =
            Selector::list(values, &key("match"), names::table)?.filter(|it| !it.is_empty());
        let Some(matches) = matches else {
            return Err(Fault::config(format!("[[tables.rules]] number {number} has no match"))
                .fix("add match = [\"public.customers\"], with tables as in tables.include"));
        };
        let route = route(values)?;
        let key_fields = AddedField::list(values, &key("key.fields"), release)?;
        if key_fields
            .iter()
            .flatten()
            .any(|it| matches!(it.value, Metadata::Envelope(_) | Metadata::Position))
        {
            let fix = "a key takes a text in single quotes, topic or default_topic";
            return Err(values.fault(
                &key("key.fields"),
                "has a value that may differ between a row's changes",
                fix,
            ));
        }
        Ok(Rule {
            number,
            matches,
            except: Selector::list(values, &key("except"), names::table)?.unwrap_or_default(),
            is_optional: values.boolean(&key("optional"))?.unwrap_or(false),
            route,
            topic_column: values.parsed(&key("topic_column"), names::identifier)?,
            filter: values.text(&key("where"))?,
            masks: masks(values)?,
            renames: values.map(&key("rename"), |key| values.parsed(key, names::field))?,
            options: RecordOptions::read(values, "tables.rules", release)?,
            replaces_nulls: values.boolean(&key("replace_nulls"))?,
            key_columns: key_columns(values)?,
            key_fields,
            key: FieldEdits::read(values, &key("key"))?,
            value: FieldEdits::read(values, &key("value"))?,
        })
    }
}

fn masks(values: Values) -> Result<Vec<(Selector<String>, Mask)>, Fault> {
    let mut masks = Vec::new();
    for (key, column) in values.below("tables.rules.mask") {
        let column = Selector::parse(column, names::identifier);
        let column = column.map_err(|it| values.fault(key, it.problem, it.fix))?;
        masks.extend(values.parsed(key, Mask::parse)?.map(|mask| (column, mask)));
    }
    masks.sort_by_key(|(column, _)| matches!(column, Selector::Pattern(_)));
    Ok(masks)
}

fn key_columns(values: Values) -> Result<Option<KeyColumns>, Fault> {
    let (key, flag) = ("tables.rules.key.columns", "tables.rules.key.from_value");
    let names = values.parsed_list(key, |item, _| names::identifier(item))?;
    match (names.filter(|names| !names.is_empty()), values.boolean(flag)?) {
        (None, Some(true)) => Err(values.fault(flag, format!("is set without {key}"), "set both")),
        (names, flag) => {
            Ok(names.map(|names| KeyColumns { names, is_from_value: flag == Some(true) }))
        }
    }
}

fn route(values: Values) -> Result<Option<Route>, Fault> {
    let key = |name: &str| format!("tables.rules.{name}");
    let rewrite = Rewrite::read(values, &key("topic_pattern"), &key("topic_replacement"))?;
    let topic = match (values.parsed(&key("topic"), topic_template)?, rewrite) {
        (Some(_), Some(_)) => {
            let fix = "put the pattern into a rule of its own, after this one";
            return Err(values.fault(&key("topic"), "and topic_pattern are both set", fix));
        }
        (Some(template), None) => NewTopic::Template(template),
        (None, Some(rewrite)) => NewTopic::Rewrite(rewrite),
        (None, None) => {
            let of_route = [
                "unique_keys",
                "rename_schemas",
                "key.table_field",
                "key.table_pattern",
                "key.table_replacement",
            ]
            .map(key);
            let stray = of_route.iter().find(|key| values.entries.contains_key(*key));
            let fix = "put it into the rule that sets topic";
            return stray.map_or(Ok(None), |key| {
                Err(values.fault(key, "is in a rule without a topic", fix))
            });
        }
    };
    let table_field = values.parsed(&key("key.table_field"), names::field)?;
    let has_unique_keys = values.boolean(&key("unique_keys"))?.unwrap_or(false);
    if has_unique_keys && table_field.is_some() {
        return Err(values.fault(
            &key("unique_keys"),
            "and key.table_field are both set",
            "remove one of the two",
        ));
    }
    let renames = key("rename_schemas");
    Ok(Some(Route {
        topic,
        has_unique_keys,
        table_field,
        table_rewrite: Rewrite::read(
            values,
            &key("key.table_pattern"),
            &key("key.table_replacement"),
        )?,
        renames_schemas: match values.entries.contains_key(&renames) {
            true if values.is_false(&renames) => [false; 2],
            true => values.flags(&renames, ["key", "value"])?,
            false => [true; 2],
        },
    }))
}

fn topic_template(text: &str) -> Result<Vec<TopicPart>, InvalidValue> {
    let template = names::topic_template(text)?;
    let unknown = template.iter().find_map(|part| match part {
        TopicPart::Column(name) if !PLACEHOLDERS.contains(&name.as_str()) => Some(name),
        _ => None,
    });
    match unknown {
        Some(name) => invalid(
            "has an unknown placeholder",
            with_suggestion(
                nearest(name, PLACEHOLDERS),
                "write {database}, {schema} or {table}; a column goes in topic_column",
            ),
        ),
        None => Ok(template),
    }
}
