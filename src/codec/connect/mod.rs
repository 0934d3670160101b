//! Kafka Connect's data model as Debezium uses it: a column's schema, and its value as each of
//! Connect's converters writes it. `docs/table-records.md` has the types.
//!
//! A value is converted from PostgreSQL's text straight to bytes, with no intermediate tree.

mod array;
mod avro_schema;
mod calendar;
mod column;
mod conversion;
mod default;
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

pub use avro_schema::{avro_text, legal_full_name, legal_name};
pub use column::Column;
pub use schema::{Kind, Nullability, Schema};
pub use value_writer::{Notation, ValueWriter};

/// Why a value cannot be converted to its Connect type. The text completes "column … holds", and
/// never quotes the value.
pub type ValueError = &'static str;

const MALFORMED: ValueError = "a value that is not in its type's text form";
