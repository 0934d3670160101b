//! Encodes JSON text as Avro, using a plan that is compiled once per schema.
//!
//! A value is encoded exactly as written, or refused. `docs/reference/json-to-avro.md` has the rules and
//! limits.

mod compile;
mod decimal;
mod decode;
mod defaults;
mod draft;
mod duration;
mod encoder;
mod evolution;
mod files;
mod language;
mod mismatch;
mod names;
mod node;
pub(crate) mod normalized;
mod scalar;
#[cfg(test)]
mod tests;
mod wire;
pub(crate) mod wrapper;

pub use decode::DecodeError;
pub(crate) use language::{Avro, schema};
pub(crate) use names::legal_names;
pub use node::PlanError;
pub use wire::{Prefix, write_bytes, write_long};

use apache_avro::Schema;

use super::payload::{Options, SchemaMismatch, Scratch};
use super::rendered::{DecodedAs, Rendered};
use super::schema::CompiledSchema;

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

    /// Compiles the text of a self-contained schema.
    pub fn parse(text: &str) -> Result<Plan, String> {
        let parsed = Schema::parse_str(text).map_err(|error| error.to_string())?;
        Plan::compile(&parsed, &[]).map_err(|error| error.to_string())
    }

    /// The datum as plain JSON, in the form that `encode` accepts.
    pub fn decode(&self, datum: &[u8]) -> Result<String, DecodeError> {
        decode::decode(&self.nodes, datum)
    }
}

/// The datum is the specification's, without framing: a top-level `bytes` has its length.
impl CompiledSchema for Plan {
    fn encode(
        &self,
        json: &[u8],
        options: &Options,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), SchemaMismatch> {
        encoder::encode(&self.nodes, json, options, scratch, out)
    }

    fn render(&self, datum: &[u8]) -> Result<Rendered, String> {
        Rendered::decoded(self.decode(datum).map_err(|error| error.to_string())?, DecodedAs::Avro)
    }
}
