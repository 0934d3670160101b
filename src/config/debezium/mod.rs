//! Translates a Debezium connector's configuration to the relay's.
//!
//! Each submodule consumes the options that it understands, and any option left over is an error.
//! No message repeats an option's value, since it may be a secret.

mod converters;
mod draft;
mod file;
mod kafka;
mod known;
mod lists;
mod modes;
mod options;
mod outbox;
mod postgres;
mod producer;
mod security;
mod shared;
mod sources;
mod strimzi;
mod tables;
mod transforms;
mod yaml;

use self::draft::Draft;
pub use self::draft::Imported;
pub use self::file::Request;
use self::options::Options;
use super::spelling;
use crate::model::Fault;

pub fn import(request: &Request) -> Result<Imported, Fault> {
    let (connector, worker) = file::read(request)?;
    let (options, draft) = (&mut Options::new(connector, worker), &mut Draft::default());
    known::rename_old(options);
    let prefix = options.required("topic.prefix");
    let names = [options.text("name").unwrap_or_default(), prefix.clone()];
    let name = names.iter().find_map(|name| spelling::relay_name(name));
    draft.section("").text("name", name.as_deref().unwrap_or("debezium"));
    let adopted = postgres::translate(options, draft);
    sources::translate(options, draft, &prefix, adopted.as_deref());
    kafka::translate(options, draft, request.brokers);
    known::handle_remaining(options, draft);
    draft.finish(&options.outcome()?)
}
