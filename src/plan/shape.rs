//! What `[tables]` and its rules, taken together, say of one table.

use std::collections::BTreeMap;

use super::table_topic::Routing;
use crate::config::{
    AddedField, FieldEdits, KeyColumns, Mask, RecordOptions, Rule, Tables, ValueMapping,
};
use crate::model::{Relatives, RulesMark, TableName, TableSchema, digest};

pub struct Shape<'a> {
    pub tables: &'a Tables,
    /// The rules that match the table or an ancestor, in order.
    pub rules: Vec<&'a Rule>,
    /// The rules whose masks and filter apply, each with the name that it matches.
    hiding: Vec<(&'a Rule, TableName)>,
    pub routing: Routing,
    pub topic_column: Option<&'a String>,
    pub renames: BTreeMap<&'a String, &'a String>,
    pub options: RecordOptions,
    pub mapping: ValueMapping,
    pub key_columns: Option<&'a KeyColumns>,
    pub key_fields: &'a [AddedField],
    pub key: FieldEdits,
    pub value: FieldEdits,
}

impl<'a> Shape<'a> {
    pub fn of(tables: &'a Tables, schema: &TableSchema) -> Shape<'a> {
        Shape::new(tables, &schema.database, &schema.table, &schema.relatives)
    }

    pub fn new(
        tables: &'a Tables,
        database: &str,
        table: &TableName,
        relatives: &Relatives,
    ) -> Shape<'a> {
        let names = || [table].into_iter().chain(&relatives.ancestors);
        let rules =
            Vec::from_iter(tables.rules.iter().filter(|rule| names().any(|it| rule.matches(it))));
        let hiding = tables.rules.iter().flat_map(|rule| {
            names()
                .chain(&relatives.former)
                .filter(|it| rule.matches(it))
                .map(move |it| (rule, it.clone()))
        });
        let mut shape = Shape {
            tables,
            hiding: hiding.collect(),
            routing: Routing::new(tables, &rules, database, table),
            topic_column: None,
            renames: BTreeMap::new(),
            options: tables.options.clone(),
            mapping: tables.records.mapping.clone(),
            key_columns: None,
            key_fields: &[],
            key: FieldEdits::default(),
            value: FieldEdits::default(),
            rules: Vec::new(),
        };
        for rule in &rules {
            shape.topic_column = rule.topic_column.as_ref().or(shape.topic_column);
            shape.renames.extend(&rule.renames);
            shape.options.override_with(&rule.options);
            shape.mapping.replace_nulls =
                rule.replaces_nulls.unwrap_or(shape.mapping.replace_nulls);
            shape.key_columns = rule.key_columns.as_ref().or(shape.key_columns);
            shape.key_fields = rule.key_fields.as_deref().unwrap_or(shape.key_fields);
            shape.key.override_with(&rule.key);
            shape.value.override_with(&rule.value);
        }
        Shape { rules, ..shape }
    }

    pub fn mask(&self, column: &str) -> Option<&'a Mask> {
        self.hiding.iter().rev().find_map(|(rule, table)| rule.mask(table, column))
    }

    pub fn filter(&self) -> Option<&'a String> {
        self.hiding.iter().rev().find_map(|(rule, _)| rule.filter.as_ref())
    }

    /// The indexes of the columns that a record's key is made of. One that is missing is left out.
    pub fn key_of(&self, schema: &TableSchema) -> Vec<usize> {
        match self.key_columns {
            Some(key) => key.names.iter().filter_map(|name| schema.index_of(name)).collect(),
            None => schema.key.clone(),
        }
    }

    /// The checkpoint stores the mark, so its inputs must never change.
    pub fn mark(&self, schema: &TableSchema) -> RulesMark {
        let mut text = String::new();
        for name in schema.columns.iter().map(|column| &column.name) {
            if let Some(mask) = self.mask(name) {
                let key = mask.is_hash().then(|| super::mask::key_mark(&self.tables.mask_key));
                text += &format!("{name}\0{mask}\0{}\0", key.unwrap_or_default());
            }
            if let Some(new) = self.renames.get(name) {
                text += &format!("{name}\0>{new}\0");
            }
            let edited = self.value.name_of(name).unwrap_or_default();
            let cast = self.value.cast.get(name).map_or("", Into::into);
            if self.value.named().next().is_some()
                && !self.options.has_envelope()
                && (edited != name || !cast.is_empty())
            {
                text += &format!("{name}\0={edited}\0{cast}\0");
            }
        }
        RulesMark {
            topic: self.routing.is_routed().then(|| digest(&self.routing.topic)),
            columns: (!text.is_empty()).then(|| digest(text)),
            is_filtered: self.filter().is_some(),
        }
    }
}
