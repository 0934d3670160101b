//! Avro schemas that are generated from PostgreSQL's catalog instead of read from a file.

mod optional;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use optional::RowSchema;

use super::avro::{Avro, Plan, legal_names, normalized};
use super::connect;
use super::payload::{Options, SchemaMismatch, Scratch};
use super::rendered::Rendered;
use super::schema::{CompiledSchema, Document, Schema, short_name};
use crate::model::{BadEvent, BadKind, printable};

/// A record's exact schema, and the data to build fallbacks if the registry refuses it.
pub struct Candidates {
    /// Only the text is kept. Parsed and compiled it takes some 35 times the memory, for each table.
    pub text: Arc<str>,
    pub is_key: bool,
    /// The record's full name. Empty if the schema is not a record.
    pub record: String,
    /// The record's name before it was made legal for Avro.
    pub verbatim_record: String,
    pub row: Option<RowSchema>,
}

/// Compiles a valid schema at its first use. The relay writes generated records without it.
struct LazyPlan {
    text: Arc<str>,
    plan: OnceLock<Plan>,
}

impl LazyPlan {
    fn get(&self) -> &Plan {
        self.plan.get_or_init(|| Plan::parse(&self.text).expect("the schema was checked"))
    }
}

impl CompiledSchema for LazyPlan {
    fn encode(
        &self,
        json: &[u8],
        options: &Options,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), SchemaMismatch> {
        self.get().encode(json, options, scratch, out)
    }

    fn render(&self, datum: &[u8]) -> Result<Rendered, String> {
        self.get().render(datum)
    }
}

pub fn compile(text: Arc<str>) -> Result<Arc<Schema>, BadEvent> {
    Plan::parse(&text).map_err(|reason| {
        let reason = format!("the columns make no valid Avro schema: {reason}");
        BadEvent::new(BadKind::SchemaRefused, printable(&reason))
    })?;
    Ok(of_valid(text))
}

fn of_valid(text: Arc<str>) -> Arc<Schema> {
    let normalized = normalized::of(&serde_json::from_str(&text).expect("the schema was checked"));
    let document =
        Document { language: &Avro, text: text.to_string(), imports: Vec::new(), normalized };
    let plan = LazyPlan { text, plan: OnceLock::new() };
    Arc::new(Schema { document: Arc::new(document), plan: Arc::new(plan) })
}

fn record_name(text: &Arc<str>) -> Result<String, BadEvent> {
    Ok(normalized::defined_name(&compile(text.clone())?.document.normalized).unwrap_or_default())
}

impl Candidates {
    /// The schema of a table's keys or values, whose Avro form is `text`. `row` is the schema of
    /// the row inside a value, or `None` for a key.
    pub fn of_table(
        topic: &str,
        text: Arc<str>,
        schema: &connect::Schema,
        row: Option<connect::Schema>,
    ) -> Result<Candidates, BadEvent> {
        let record = record_name(&text)?;
        Ok(Candidates {
            text,
            is_key: row.is_none(),
            verbatim_record: format!("{topic}.{}", short_name(&record)),
            record,
            row: row.map(|row| RowSchema { whole: schema.clone(), row }),
        })
    }

    /// A schema without fallbacks, for a Debezium-style outbox. Its names are made legal for Avro,
    /// since the envelope is named after a prefix and a route.
    pub fn only(is_key: bool, text: &str) -> Result<Candidates, BadEvent> {
        let json = serde_json::from_str(text).unwrap_or_default();
        let legal = legal_names(&json);
        let text = if legal == json { text.into() } else { connect::avro_text(&legal).into() };
        Ok(Candidates {
            record: record_name(&text)?,
            verbatim_record: normalized::defined_name(&normalized::of(&json)).unwrap_or_default(),
            text,
            is_key,
            row: None,
        })
    }

    pub fn exact(&self) -> Arc<Schema> {
        of_valid(self.text.clone())
    }
}

impl fmt::Debug for Candidates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Candidates {
    fn eq(&self, other: &Self) -> bool {
        self.is_key == other.is_key && self.text == other.text
    }
}

impl Eq for Candidates {}

impl Hash for Candidates {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}
