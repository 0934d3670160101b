//! Kafka Connect's data model as Debezium uses it: a column's schema, and its value as each of
//! Connect's converters writes it. `docs/reference/table-records.md` has the types.
//!
//! A value is converted from PostgreSQL's text straight to bytes, with no intermediate tree.

mod array;
mod avro_text;
mod calendar;
mod cast;
mod column;
mod conversion;
mod default;
mod extension;
mod hstore;
mod interval;
mod mapping;
mod number;
mod placeholder;
mod schema;
mod stack_string;
#[cfg(test)]
mod tests;
mod value_writer;

pub use array::visit as visit_array;
pub use avro_text::{
    avro_text, escaped, legal_full_name, legal_name, unicode_full_name, unicode_name,
};
pub use column::Column;
pub use schema::{Kind, Schema};
pub use value_writer::{Notation, Nullability, ValueWriter};
