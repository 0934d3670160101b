//! Avro schemas: their text, their normalized form and their compiled plan.

mod names;
pub mod normalized;

pub use names::legal_names;

use std::sync::Arc;

use serde_json::Value;

use super::avro::Plan;

/// The type that a registry assumes for a schema that names none.
pub const AVRO: &str = "AVRO";

/// A self-contained schema, ready to be registered and to encode with.
pub struct Schema {
    /// The registry's name for the language of `text`.
    pub schema_type: &'static str,
    /// Sent to the registry. Never the canonical form, which drops defaults and logical types.
    pub text: String,
    /// The normalized JSON. See [`normalized`].
    pub normalized: Value,
    pub plan: Arc<Plan>,
}

impl Schema {
    pub fn compile(text: String, normalized: Value) -> Result<Schema, String> {
        let plan = Arc::new(compile(&text)?);
        Ok(Schema { schema_type: AVRO, text, normalized, plan })
    }
}

/// Compiles the text of a self-contained schema to a plan.
pub fn compile(text: &str) -> Result<Plan, String> {
    let parsed = apache_avro::Schema::parse_str(text).map_err(|error| error.to_string())?;
    Plan::compile(&parsed, &[]).map_err(|error| error.to_string())
}
