//! Encodes JSON text as Avro, using a plan that is compiled once per schema.
//!
//! A value is encoded exactly as written, or refused. `docs/json-to-avro.md` has the rules and
//! limits.

mod compile;
mod decimal;
mod decode;
mod defaults;
mod duration;
mod encoder;
mod json;
mod mismatch;
mod node;
mod number;
mod scalar;
#[cfg(test)]
mod tests;
mod time;
mod union;
mod wire;

pub use compile::PlanError;
pub use decode::DecodeError;
pub use encoder::Scratch;
pub use json::check_json;
pub use mismatch::SchemaMismatch;
pub use wire::{Prefix, write_bytes, write_long};

use apache_avro::Schema;
use jiff::tz::TimeZone;

/// The deepest nesting of arrays and objects in a payload, a default or a decoded datum.
const MAX_DEPTH: usize = 128;

/// A schema with its names resolved and its defaults encoded.
#[derive(Debug)]
pub struct Plan {
    nodes: Vec<node::Node>,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub ignore_unknown_fields: bool,
    /// For timestamps without an offset. A local time that the zone skips or repeats is refused.
    pub assume_timezone: Option<TimeZone>,
}

impl Plan {
    /// `named` holds the schemas that define the types `root` refers to by name. They may come in
    /// any order, repeat, or include `root`; the first definition of a name counts, `root`'s first.
    pub fn compile(root: &Schema, named: &[Schema]) -> Result<Plan, PlanError> {
        compile::compile(root, named).map(|nodes| Plan { nodes })
    }

    /// Appends the datum to `out`, which is left as it was on error.
    ///
    /// The datum is the specification's, without framing: a top-level `bytes` has its length.
    pub fn encode(
        &self,
        json: &[u8],
        options: &Options,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), SchemaMismatch> {
        encoder::encode(&self.nodes, json, options, scratch, out)
    }

    /// The datum as plain JSON, in the form that [`Plan::encode`] accepts.
    pub fn decode(&self, datum: &[u8]) -> Result<String, DecodeError> {
        decode::decode(&self.nodes, datum)
    }
}
