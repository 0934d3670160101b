//! Formats, schemas and the registry.

mod formats;
mod large_payloads;
mod python_client;
mod registry_contexts;
mod registry_outages;
mod registry_rules;
mod registry_schemas;
mod schema_command;
mod schema_files;
pub mod schema_fixtures;
mod tail_command;
