//! Avro schemas that are made from the catalog, and not read from a file.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::connect;
use super::registry::{Registry, RegistryError, subject};
use super::resolver::{Part, Resolver, Wanted};
use super::schema::{Schema, shape};
use super::writer::Writer;
use crate::model::{BadEvent, BadKind, Failure, printable};

/// Why a table's records would be bad, and the fix.
pub type Objection = (String, &'static str);

pub const LEAVE_OUT: &str = "rename the column, or leave it out with tables.exclude_columns";

/// A topic's key or value schema, and its id once the registry has given one.
pub struct Generated {
    wanted: Result<Wanted, BadEvent>,
    writer: OnceLock<Arc<Writer>>,
}

/// Schemas of one record, of which the first that the registry takes is used.
#[derive(Clone)]
pub struct Candidates {
    pub is_key: bool,
    pub record: String,
    pub schemas: Vec<Arc<Schema>>,
}

impl Generated {
    /// `schemas` are in the order of preference, and `Writer::candidate` tells which was taken.
    pub fn new(topic: &str, is_key: bool, schemas: &[connect::Schema]) -> Generated {
        let record = schemas.first().and_then(|it| it.name.clone()).unwrap_or_default();
        let wanted = schemas.iter().map(|it| compile(it.to_avro())).collect::<Result<_, _>>().map(
            |schemas| {
                let part = Part::Generated(Candidates { is_key, record, schemas });
                Wanted { outbox: 0, topic: topic.into(), part }
            },
        );
        Generated { wanted, writer: OnceLock::new() }
    }

    /// Cancel-safe. A refusal is the resolver's to remember, and to ask about again.
    pub async fn writer(&self, resolver: Option<&Resolver>) -> Result<&Writer, Failure> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        let wanted = self.wanted.as_ref().map_err(Clone::clone)?;
        let resolver = resolver.ok_or_else(Registry::not_configured)?;
        let writer = Box::pin(resolver.resolve(wanted)).await?;
        Ok(self.writer.get_or_init(|| writer))
    }

    /// What [`Self::writer`] would meet with. It registers nothing.
    pub async fn objection(&self, registry: &Registry) -> Result<Option<Objection>, RegistryError> {
        let (topic, Candidates { is_key, record, schemas }) = match &self.wanted {
            Ok(Wanted { topic, part: Part::Generated(candidates), .. }) => (topic, candidates),
            Ok(_) => return Ok(None),
            Err(bad) => return Ok(Some((bad.reason.clone(), LEAVE_OUT))),
        };
        let subject = match is_key {
            true => subject::of_key(topic),
            false => subject::of_value(registry.settings.subject, topic, record),
        };
        let may_register = registry.settings.register;
        for schema in schemas {
            if registry.find(&subject, schema).await?.is_some()
                || may_register && registry.accepts(&subject, schema).await?
            {
                return Ok(None);
            }
        }
        Ok(Some(match may_register {
            true => (
                format!(
                    "subject {subject} holds a schema that the columns are not compatible with"
                ),
                "relax the subject's compatibility",
            ),
            false => (
                format!("subject {subject} lacks their schema, and registry.register is false"),
                "register the schema that the relay logs, or set registry.register = true",
            ),
        }))
    }
}

fn compile(text: String) -> Result<Arc<Schema>, BadEvent> {
    let json = serde_json::from_str(&text).map_err(|error| error.to_string());
    json.and_then(|json| Schema::compile(text, shape::of(&json))).map(Arc::new).map_err(|reason| {
        let reason = format!("the columns make no valid Avro schema: {reason}");
        BadEvent::new(BadKind::SchemaRefused, printable(&reason))
    })
}

impl Candidates {
    pub fn only(is_key: bool, text: &str) -> Result<Candidates, BadEvent> {
        let schema = compile(text.into())?;
        let record = shape::defined_name(&schema.shape).unwrap_or_default();
        Ok(Candidates { is_key, record, schemas: vec![schema] })
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.schemas.iter().map(|schema| schema.text.as_str())
    }
}

impl PartialEq for Candidates {
    fn eq(&self, other: &Self) -> bool {
        self.is_key == other.is_key && self.texts().eq(other.texts())
    }
}

impl Eq for Candidates {}

impl Hash for Candidates {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.texts().next().hash(state);
    }
}
