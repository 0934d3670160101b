//! Protobuf as a schema language. Payloads follow its JSON mapping, and `docs/reference/protobuf.md` has the
//! rules and limits.
//!
//! `protox` compiles the files and `prost-reflect` decodes. The encoder is the relay's own, since
//! theirs rounds large integers, quotes values in its errors, and allocates for each field.

mod common_types;
mod decode;
mod draft;
mod encoder;
mod evolution;
mod files;
mod linked;
mod parsed;
mod plan;
mod refusal;
mod scalar;
#[cfg(test)]
mod tests;
mod types;
mod well_known;
mod wire;

use std::sync::Arc;

use serde_json::Value;

use self::linked::Linked;
use self::parsed::ParsedFiles;
use self::plan::Plan;
use self::types::Types;
use super::schema::{
    Comparison, Declarations, Direction, Finding, Language, Reader, Selected, Source, Unselected,
    matches_name,
};
use super::shape::{Draft, Shape, TypeName};

pub struct Protobuf;

impl Language for Protobuf {
    fn title(&self) -> &'static str {
        "Protobuf"
    }

    fn registry_type(&self) -> &'static str {
        "PROTOBUF"
    }

    fn extension(&self) -> &'static str {
        "proto"
    }

    fn declare(&self, files: &[Source]) -> Declarations {
        files::declare(&Protobuf, files)
    }

    fn link(&self, sources: &[Source]) -> Result<Value, String> {
        Ok(link(sources)?.to_normalized())
    }

    fn name_in(&self, normalized: &Value) -> Option<String> {
        let linked = Linked::from_normalized(normalized).ok()?;
        linked.messages.first().map(|(message, _)| message.full_name().into())
    }

    fn select(&self, normalized: &Value, name: Option<&str>) -> Result<Selected, Unselected> {
        let linked = Linked::from_normalized(normalized).map_err(Unselected::Unusable)?;
        let all = || linked.messages.iter();
        let matching = Vec::from_iter(match name {
            None => Vec::from_iter(all().take(1)),
            Some(name) => all().filter(|it| matches_name(it.0.full_name(), name)).collect(),
        });
        // A message at the top of the file wins over nested ones with its name.
        let at_top = matching.iter().find(|(_, indexes)| indexes.len() == 1);
        let (message, indexes) = match (at_top, &matching[..]) {
            (Some(only), _) | (None, [only]) => only,
            (None, []) => return Err(Unselected::NoSuchType),
            (None, _) => return Err(Unselected::SeveralTypes),
        };
        let plan = Plan::new(Arc::new(Types::of(&linked)), message, indexes);
        Ok(Selected { prefix: Vec::new(), plan: Arc::new(plan) })
    }

    fn reader(&self, sources: &[Source]) -> Result<Reader, String> {
        let linked = link(sources)?;
        Ok(Box::new(move |mut datum| {
            let indexes = wire::read_indexes(&mut datum)?;
            let found = linked.messages.iter().find(|(_, own)| *own == indexes);
            let (message, _) = found.ok_or("the schema has no message with its indexes")?;
            Ok((decode::render(message, datum)?, Some(message.full_name().into())))
        }))
    }

    fn compare(&self, old: &Value, new: &Value, direction: Direction) -> Comparison {
        evolution::compare(old, new, direction)
    }

    fn conflicts(&self) -> Option<fn(&Value, &Value) -> Vec<Finding>> {
        Some(evolution::reused_numbers)
    }

    fn draft(&self, name: &TypeName, shape: &Shape) -> Draft {
        draft::write(name, shape)
    }
}

fn link(sources: &[Source]) -> Result<Linked, String> {
    let (files, broken) = ParsedFiles::new(&sources[1..]);
    match broken.first() {
        Some(broken) => Err(format!("its reference {}: {}", broken.file, broken.reason)),
        None => files.link(&sources[0]),
    }
}
