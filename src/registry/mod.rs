//! The schema registry and the local schema files.

mod cache;
mod catalog;
mod choice;
mod client;
mod compatibility;
mod context;
pub mod contracts;
mod decoder;
mod dry_run;
mod due;
mod folder;
mod http;
mod imports;
mod key_layout;
mod lookup;
mod mode;
mod origin;
mod polling;
mod resolver;
mod rule_guards;
mod rules;
mod subject;
mod subject_rules;
mod submission;
mod table_review;
mod writers;

pub use cache::SchemaCache;
pub use catalog::Catalog;
pub use client::Registry;
pub use decoder::{Decoded, Decoder};
pub use dry_run::DryRunSchemas;
pub use table_review::{key_schema_id, review_table};
