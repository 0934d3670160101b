//! Typed, validated settings.
//!
//! An error names the key and never repeats its value: a secret can be pasted under any key.

pub mod debezium;
mod document;
mod encoding;
mod environment;
mod kafka;
mod kafka_properties;
mod keys;
mod load;
mod names;
mod oauth;
mod outbox;
mod rewrite;
mod services;
mod settings;
pub mod spelling;
mod style;
mod table_records;
mod tables;
mod values;

#[cfg(test)]
mod tests;

pub use keys::KEYS;
pub use load::{DEFAULT_FILE, load, load_for_schemas, parse};
pub use oauth::{OAuth, TokenEndpoint, TokenSource};
pub use outbox::default_outbox_table;
pub use rewrite::Rewrite;
pub use services::default_slot_name;
pub use settings::*;
pub use style::{DebeziumStyle, KeepOptions};
pub use table_records::{
    Binary, Converter, Decimals, TableRecords, Times, UnknownTypes, ValueMapping,
};
pub use tables::{Selector, Tables};
