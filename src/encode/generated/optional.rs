//! Finds the required columns that a subject accepts only as optional fields.

use serde_json::Value;

use crate::encode::connect::{Kind, Schema};
use crate::encode::schema::shape;

/// A table's value schema, and the row in it. For a bare row they are the same.
pub struct RowSchema {
    pub whole: Schema,
    pub row: Schema,
}

impl RowSchema {
    /// The indexes of the required fields that old records may have no value for: in one of
    /// `versions` the field is optional, or it is absent and has no default now.
    pub fn lacking_in<'a>(&self, versions: impl Iterator<Item = &'a Value>) -> Vec<usize> {
        let rows: Vec<_> = versions.filter_map(|version| self.fields_in(version)).collect();
        let is_lacking = |(name, schema): &(String, Schema)| {
            rows.iter().any(|fields| match fields.iter().find(|field| field["name"] == **name) {
                Some(field) => {
                    field["type"].as_array().is_some_and(|it| it.contains(&"null".into()))
                }
                None => schema.default.is_none(),
            })
        };
        let fields = self.fields().iter().enumerate();
        fields.filter(|(_, it)| !it.1.optional && is_lacking(it)).map(|(place, _)| place).collect()
    }

    pub fn names(&self, places: &[usize]) -> Vec<&str> {
        places.iter().map(|&place| self.fields()[place].0.as_str()).collect()
    }

    /// The whole schema in Avro, with the row's fields at the given indexes made optional.
    pub fn with_optional(&self, places: &[usize]) -> String {
        let mut whole = self.whole.clone();
        self.make_optional(&mut whole, places);
        whole.to_avro()
    }

    fn make_optional(&self, schema: &mut Schema, places: &[usize]) {
        let Kind::Struct(fields) = &mut schema.kind else { return };
        if schema.name == self.row.name {
            places.iter().for_each(|&place| fields[place].1.optional = true);
        } else {
            fields.iter_mut().for_each(|(_, field)| self.make_optional(field, places));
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
        let name = shape::short_name(self.row.name.as_deref()?);
        let mut records = shape::definitions(version).into_values();
        records.find(|record| record["name"] == name)?["fields"].as_array()
    }
}
