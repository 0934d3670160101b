//! An event becomes a record: schemas, the registry and the payload formats.

pub mod avro;
