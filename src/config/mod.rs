//! Typed, validated settings.
//!
//! An error names the key and never repeats its value: a secret can be pasted under any key.

mod cloudevents;
mod columns;
pub mod debezium;
mod document;
mod encoding;
mod environment;
mod fields;
mod folder;
mod kafka;
mod kafka_properties;
mod key_list;
mod keys;
mod load;
mod masks;
mod members;
mod names;
mod oauth;
mod outbox;
mod record_options;
mod release;
mod rewrite;
mod rules;
mod secret;
mod selector;
mod services;
mod settings;
pub mod spelling;
mod style;
mod table_records;
mod tables;
mod values;

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

pub use cloudevents::CloudEvents;
pub use columns::{Column, Columns, HeaderColumn};
pub use encoding::{Encoding, Format, KeyFormat};
pub use fields::{AddedField, Cast, FieldEdits, Metadata};
pub use folder::{ConfigFile, name_is_taken, read_folder};
pub use kafka::{Kafka, Topics};
pub use key_list::KEYS;
pub use load::{
    DEFAULT_FILE, listen_in_environment, load, load_for_rows, load_for_schemas, parse,
    password_in_environment,
};
pub use masks::{Mask, MaskKey};
pub use members::{Decode, Derived, DerivedFrom};
pub use names::TopicPart;
pub use oauth::{OAuth, TokenEndpoint, TokenSource};
pub use outbox::{ExistingRows, Outbox, WrappedMember, default_outbox_table};
pub use record_options::{Deletes, RecordKind, RecordOptions};
pub use release::Release;
pub use rewrite::Rewrite;
pub use rules::{KeyColumns, NewTopic, Route, Rule};
pub use secret::Secret;
pub use selector::{Selector, pattern_text};
pub use services::{
    LargePayloads, Otlp, Postgres, Registry, RegistryLogin, SubjectStrategy, Tls, default_slot_name,
};
pub use settings::{BadEvents, Config, Policy};
pub use style::{DebeziumStyle, KeepOptions};
pub use table_records::{
    Binary, Converter, Decimals, Names, TableRecords, Times, UnknownTypes, ValueMapping,
};
pub use tables::Tables;

/// A configuration for unit tests, with these settings and servers that are never reached.
#[cfg(test)]
pub fn example(settings: &str) -> Config {
    let servers = "postgres.url = 'host=db'\nkafka.brokers = 'k:9092'\nregistry.url = 'http://r'";
    parse(&format!("name = 'shop'\n{servers}\n{settings}")).unwrap()
}
