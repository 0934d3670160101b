//! Finds the required columns that a subject accepts only as optional fields.

use std::sync::Arc;

use serde_json::Value;

use crate::codec::avro::normalized;
use crate::codec::connect::{Kind, Schema};
use crate::codec::schema::short_name;

/// A table's value schema, and the row in it. For a bare row they are the same.
pub struct RowSchema {
    pub whole: Schema,
    pub row: Schema,
}

impl RowSchema {
    /// The indexes of the required fields that old records may have no value for: in one of
    /// `versions` the field is optional, or it is absent and has no default now.
    pub fn must_be_optional<'a>(&self, versions: impl Iterator<Item = &'a Value>) -> Vec<usize> {
        let rows: Vec<_> = versions.filter_map(|version| self.fields_in(version)).collect();
        let may_be_missing = |(name, schema): &(String, Schema)| {
            rows.iter().any(|fields| match fields.iter().find(|field| field["name"] == **name) {
                Some(field) => {
                    field["type"].as_array().is_some_and(|it| it.contains(&"null".into()))
                }
                None => schema.default.is_none(),
            })
        };
        let fields = self.fields().iter().enumerate();
        fields
            .filter(|(_, it)| !it.1.optional && may_be_missing(it))
            .map(|(index, _)| index)
            .collect()
    }

    pub fn names(&self, indexes: &[usize]) -> Vec<&str> {
        indexes.iter().map(|&index| self.fields()[index].0.as_str()).collect()
    }

    /// The whole schema in Avro, with the row's fields at the given indexes made optional.
    pub fn with_optional(&self, indexes: &[usize]) -> String {
        let mut whole = self.whole.clone();
        self.make_optional(&mut whole, indexes);
        whole.to_avro()
    }

    fn make_optional(&self, schema: &mut Schema, indexes: &[usize]) {
        let Kind::Struct(fields) = &mut schema.kind else { return };
        let fields = Arc::make_mut(fields);
        if schema.name == self.row.name {
            indexes.iter().for_each(|&index| fields[index].1.optional = true);
        } else {
            fields.iter_mut().for_each(|(_, field)| self.make_optional(field, indexes));
        }
    }

    fn fields(&self) -> &[(String, Schema)] {
        match &self.row.kind {
            Kind::Struct(fields) => fields,
            _ => &[],
        }
    }

    /// The row's fields in `version`. Avro matches records by name without the namespace.
    fn fields_in<'a>(&self, version: &'a Value) -> Option<&'a Vec<Value>> {
        let name = short_name(self.row.name.as_deref()?);
        let mut records = normalized::definitions(version).into_values();
        records.find(|record| record["name"] == name)?["fields"].as_array()
    }
}
