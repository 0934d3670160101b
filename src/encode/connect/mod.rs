//! Kafka Connect's data model as Debezium fills it: a column's schema, and its value as each of
//! Connect's converters writes it. `docs/table-records.md` has the types.
//!
//! A value goes from PostgreSQL's text straight to its bytes, and is never a tree in between.

mod array;
mod avro_schema;
mod calendar;
mod column;
mod default;
mod form;
mod hstore;
mod interval;
mod mapping;
mod number;
mod pen;
mod placeholder;
mod schema;
mod short;
#[cfg(test)]
mod tests;

pub use avro_schema::{avro_text, legal_full_name, legal_name};
pub use column::Column;
pub use pen::{Notation, Pen};
pub use schema::{Kind, Presence, Schema};

/// Why a value has no form in its Connect type. It completes "column … holds", and quotes nothing.
pub type Unfit = &'static str;

const MALFORMED: Unfit = "a value that is not in its type's text form";
