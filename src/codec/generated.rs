//! Avro schemas that are generated from PostgreSQL's catalog instead of read from a file.

mod choice;
mod optional;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

pub use choice::Access;
use optional::RowSchema;

use super::connect;
use super::registry::{Registry, RegistryError, subject};
use super::resolver::{Part, Resolver, WriterSpec};
use super::schema::{Schema, legal_names, normalized};
use super::writer::Writer;
use crate::config::SubjectStrategy;
use crate::model::{BadEvent, BadKind, Failure, Fault, FaultKind, printable};

pub const EXCLUDE_COLUMN_FIX: &str =
    "rename the column, or leave it out with tables.exclude_columns";

/// The problems that publishing a table's changes would run into.
#[derive(Default)]
pub struct Review {
    /// Why every change would be a bad event, and the fix.
    pub rejection: Option<(String, &'static str)>,
    pub blocks: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

/// A topic's key or value schema, and its id once the registry has given one.
pub struct Generated {
    spec: Result<WriterSpec, BadEvent>,
    writer: OnceLock<Arc<Writer>>,
}

/// A record's exact schema, and the data to build fallbacks if the registry refuses it.
#[derive(Clone)]
pub struct Candidates {
    pub exact: Arc<Schema>,
    is_key: bool,
    /// The record's full name. Empty if the schema is not a record.
    record: String,
    /// The record's name before it was made legal for Avro.
    verbatim_record: String,
    row: Option<Arc<RowSchema>>,
}

impl Generated {
    /// `row` is the schema of the row inside a value, or `None` for a key.
    pub fn new(topic: &str, schema: &connect::Schema, row: Option<connect::Schema>) -> Generated {
        let spec = compile(schema.to_avro()).map(|exact| {
            let record = schema.name.clone().unwrap_or_default();
            let candidates = Candidates {
                exact,
                is_key: row.is_none(),
                verbatim_record: format!("{topic}.{}", normalized::short_name(&record)),
                record,
                row: row.map(|row| Arc::new(RowSchema { whole: schema.clone(), row })),
            };
            WriterSpec { outbox: 0, topic: topic.into(), part: Part::Generated(candidates) }
        });
        Generated { spec, writer: OnceLock::new() }
    }

    /// Returns the writer, which is resolved on first use. Cancel-safe. A refusal is not cached
    /// here: the resolver caches and rechecks it.
    pub async fn writer(&self, resolver: Option<&Resolver>) -> Result<&Writer, Failure> {
        let writer = match self.writer.get() {
            Some(writer) => writer,
            None => {
                let spec = self.spec.as_ref().map_err(Clone::clone)?;
                let resolver = resolver.ok_or_else(Registry::not_configured)?;
                let writer = Box::pin(resolver.resolve(spec)).await?;
                self.writer.get_or_init(|| writer)
            }
        };
        writer.rule_guard.check()?;
        Ok(writer)
    }

    /// Adds to `review` the problems that [`Self::writer`] would run into. Registers nothing.
    pub async fn review(&self, registry: &Registry, review: &mut Review) -> Result<(), Fault> {
        let (topic, candidates) = match &self.spec {
            Ok(WriterSpec { topic, part: Part::Generated(candidates), .. }) => (topic, candidates),
            Ok(_) => return Ok(()),
            Err(bad) => {
                review.rejection.get_or_insert((bad.reason.clone(), EXCLUDE_COLUMN_FIX));
                return Ok(());
            }
        };
        let subject = candidates.choose_subject(registry, topic).await?;
        let warnings = async {
            let choice = candidates.choose(registry, &subject, Access::DryRun).await?;
            // Optional columns are worth a line in the log, but there is nothing to fix.
            let of_key = choice.warning.filter(|_| candidates.is_key);
            Ok([of_key, registry.review_rules(&subject, choice.id).await?])
        };
        match warnings.await {
            Ok(warnings) => review.warnings.extend(warnings.into_iter().flatten()),
            Err(RegistryError::Refused(_)) => {
                review.rejection.get_or_insert(rejection(registry, &subject));
            }
            Err(RegistryError::Unavailable(fault)) if fault.kind == FaultKind::Block => {
                review.blocks.push(fault);
            }
            Err(RegistryError::Unavailable(fault)) => return Err(fault),
        }
        Ok(())
    }
}

fn rejection(registry: &Registry, subject: &str) -> (String, &'static str) {
    match registry.settings.register {
        true => (
            format!("subject {subject} holds a schema that the columns are not compatible with"),
            "undo the change of the columns; relax the subject's compatibility only once every consumer can read the new schema",
        ),
        false => (
            format!("subject {subject} lacks their schema, and registry.register is false"),
            "register the schema that the relay logs, or set registry.register = true",
        ),
    }
}

fn compile(text: String) -> Result<Arc<Schema>, BadEvent> {
    let json = serde_json::from_str(&text).map_err(|error| error.to_string());
    json.and_then(|json| Schema::compile(text, normalized::of(&json))).map(Arc::new).map_err(
        |reason| {
            let reason = format!("the columns make no valid Avro schema: {reason}");
            BadEvent::new(BadKind::SchemaRefused, printable(&reason))
        },
    )
}

impl Candidates {
    /// A schema without fallbacks, for a Debezium-style outbox. Its names are made legal for Avro,
    /// since the envelope is named after a prefix and a route.
    pub fn only(is_key: bool, text: &str) -> Result<Candidates, BadEvent> {
        let json = serde_json::from_str(text).unwrap_or_default();
        let legal = legal_names(&json);
        let exact = compile(if legal == json { text.into() } else { connect::avro_text(&legal) })?;
        Ok(Candidates {
            record: normalized::defined_name(&exact.normalized).unwrap_or_default(),
            verbatim_record: normalized::defined_name(&normalized::of(&json)).unwrap_or_default(),
            exact,
            is_key,
            row: None,
        })
    }

    /// The subject that the relay uses unless it continues one that Debezium created.
    pub fn own_subject(&self, strategy: SubjectStrategy, topic: &str) -> String {
        self.subject_for(strategy, topic, &self.record)
    }

    fn subject_for(&self, strategy: SubjectStrategy, topic: &str, record: &str) -> String {
        match self.is_key {
            true => subject::of_key(topic),
            // A schema that is not a record has no name to build a subject from.
            false if record.is_empty() => subject::of_value(SubjectStrategy::Topic, topic, ""),
            false => subject::of_value(strategy, topic, record),
        }
    }
}

impl PartialEq for Candidates {
    fn eq(&self, other: &Self) -> bool {
        self.is_key == other.is_key && self.exact.text == other.exact.text
    }
}

impl Eq for Candidates {}

impl Hash for Candidates {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.exact.text.hash(state);
    }
}
