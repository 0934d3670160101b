//! Encodes events and table changes as Kafka records: formats, schemas and the schema registry.

pub mod avro;
mod built_in;
pub(crate) mod connect;
pub(crate) mod contracts;
mod decoder;
mod encoder;
mod generated;
mod large;
mod registry;
mod resolver;
mod rule_guard;
mod schema;
mod table;
pub(crate) mod template;
mod watch;
mod writer;

pub use decoder::{Decoded, DecodedAs, Decoder};
pub use encoder::Encoder;
pub use large::{REFERENCE_HEADER, Reference};
pub(crate) use registry::Registry;
pub use table::{ExpectedRecord, TableFormat};
