//! JSON Schema as a schema language. A payload that fits is sent as it is, and
//! `docs/reference/json-schema.md` has the rules and limits.

mod bundle;
mod draft;
mod evolution;
mod explain;
mod files;
mod multiple_of;
mod node;
mod number;
mod plan;
mod pointers;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

use serde_json::Value;

use self::bundle::{Library, Origin};
use self::plan::Plan;
use super::schema::{
    Comparison, Declarations, Direction, Language, Reader, Selected, Source, Unselected,
};
use super::shape::{Draft, Shape, TypeName};

pub struct JsonSchema;

impl Language for JsonSchema {
    fn title(&self) -> &'static str {
        "JSON Schema"
    }

    fn registry_type(&self) -> &'static str {
        "JSON"
    }

    fn extension(&self) -> &'static str {
        "json"
    }

    fn allows_name(&self, _: &str) -> bool {
        true
    }

    fn declare(&self, files: &[Source]) -> Declarations {
        files::declare(&JsonSchema, files)
    }

    fn link(&self, sources: &[Source]) -> Result<Value, String> {
        let parse =
            |source: &Source| Ok((source.name.clone(), serde_json::from_str(&source.text)?));
        let schemas: serde_json::Result<Vec<(String, Value)>> = sources.iter().map(parse).collect();
        Ok(Library::new(schemas.map_err(|it| it.to_string())?, Origin::Registry).bundle(0)?.0)
    }

    fn name_in(&self, normalized: &Value) -> Option<String> {
        files::title(normalized)
    }

    /// A subject's schema is for whatever type selects the subject, since a title is often prose.
    fn select(&self, normalized: &Value, _: Option<&str>) -> Result<Selected, Unselected> {
        let plan = Plan::compile(normalized).map_err(Unselected::Unusable)?;
        Ok(Selected { prefix: Vec::new(), plan: Arc::new(plan) })
    }

    fn reader(&self, sources: &[Source]) -> Result<Reader, String> {
        let schema = serde_json::from_str(&sources[0].text).map_err(|it| it.to_string())?;
        let title = files::title(&schema);
        Ok(Box::new(move |datum| Ok((plan::render(datum)?, title.clone()))))
    }

    fn compare(&self, old: &Value, new: &Value, direction: Direction) -> Comparison {
        evolution::compare(old, new, direction)
    }

    fn draft(&self, name: &TypeName, shape: &Shape) -> Draft {
        draft::write(name, shape)
    }
}
