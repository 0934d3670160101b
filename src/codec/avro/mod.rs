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
mod wire;

pub use decode::DecodeError;
pub use encoder::{Options, Scratch};
pub use mismatch::{SchemaMismatch, check_json};
pub use node::PlanError;
pub use wire::{Prefix, write_bytes, write_long};

use apache_avro::Schema;

/// A schema with its names resolved and its defaults encoded.
#[derive(Debug)]
pub struct Plan {
    nodes: Vec<node::Node>,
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
