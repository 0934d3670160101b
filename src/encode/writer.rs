//! From what an event asks for to a schema that the registry has an id for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use schema_registry_converter::schema_registry_common::get_payload;
use serde_json::Value;

use super::avro::{Plan, write_long};
use super::registry::{Registry, RegistryError, subject, unusable};
use super::schema::shape::{self, Library};
use super::schema::{self, Schema};
use crate::config::{Encoding, SubjectStrategy};
use crate::model::{BadEvent, BadKind, Failure, lock, printable};

const MAX_SHARED_PLANS: usize = 1_000;

/// All that it takes to write a value.
pub struct Writer {
    /// A zero byte and the schema's id, then the branch if the schema is a union of records.
    pub prefix: Vec<u8>,
    pub plan: Arc<Plan>,
    pub subject: String,
    pub id: u32,
    /// Which of several generated schemas it is for.
    pub candidate: usize,
}

impl Writer {
    fn new(subject: &str, id: u32, plan: Arc<Plan>) -> Writer {
        Writer {
            prefix: get_payload(id, Vec::new()),
            plan,
            subject: subject.to_owned(),
            id,
            candidate: 0,
        }
    }
}

/// A schema that is to come from the registry.
pub struct Query<'a> {
    pub topic: &'a str,
    /// A name or a full name. `None` when nothing but the topic tells.
    pub record: Option<&'a str>,
    /// What the row asks for, which wins over the configuration.
    pub version: Option<u32>,
    pub encoding: &'a Encoding,
}

/// The version that the configuration fixes for a subject, or for the record in it.
pub fn pinned_version(encoding: &Encoding, subject: &str, record: Option<&str>) -> Option<u32> {
    let names = [Some(subject), record, record.map(shape::short_name)];
    names.into_iter().flatten().find_map(|name| encoding.versions.get(name).copied())
}

pub struct Writers {
    pub registry: Registry,
    /// By schema text: many topics tend to share a few schemas.
    plans: Mutex<HashMap<String, Arc<Plan>>>,
}

impl Writers {
    pub fn new(registry: Registry) -> Writers {
        Writers { registry, plans: Mutex::default() }
    }

    pub async fn look_up(&self, subject: &str, schema: &Schema) -> Result<Writer, Failure> {
        match self.registry.find(subject, schema).await.map_err(failure(subject))? {
            Some((id, _)) => Ok(Writer::new(subject, id, schema.plan.clone())),
            None => Err(bad(
                BadKind::SchemaRefused,
                format!(
                    "subject {subject} lacks this schema, and registry.register is false; \
                     run `postrider schema register`"
                ),
            )),
        }
    }

    /// Looks first, so that a read-only subject or login serves for what is already there.
    pub async fn declare(&self, subject: &str, schema: &Schema) -> Result<Writer, Failure> {
        match self.look_up(subject, schema).await {
            Err(Failure::Bad(_)) if self.registry.settings.register => {
                let id = self.registry.register(subject, schema).await.map_err(failure(subject))?;
                Ok(Writer::new(subject, id, schema.plan.clone()))
            }
            found => found,
        }
    }

    /// The first of a table's schemas that the registry has or takes.
    pub async fn declare_first(
        &self,
        subject: &str,
        schemas: &[Arc<Schema>],
    ) -> Result<Writer, Failure> {
        let mut refusal = None;
        for (candidate, schema) in schemas.iter().enumerate() {
            let id = match self.registry.find(subject, schema).await {
                Ok(Some((id, _))) => Ok(id),
                Ok(None) if self.registry.settings.register => {
                    self.registry.register(subject, schema).await
                }
                Ok(None) => Err(RegistryError::Refused("registry.register is false".into())),
                Err(error) => Err(error),
            };
            match id {
                Ok(id) => {
                    return Ok(Writer {
                        candidate,
                        ..Writer::new(subject, id, schema.plan.clone())
                    });
                }
                Err(RegistryError::Unavailable(fault)) => return Err(fault.into()),
                Err(RegistryError::Refused(reason)) => refusal = refusal.or(Some(reason)),
            }
        }
        let reason = format!(
            "subject {subject} does not take the schema of the columns: {}; register the schema \
             that the relay has logged, or relax the subject's compatibility",
            refusal.unwrap_or_default()
        );
        Err(bad(BadKind::SchemaRefused, reason))
    }

    pub async fn fetch(&self, query: &Query<'_>) -> Result<Writer, Failure> {
        let strategy = self.registry.settings.subject;
        let topic = query.topic;
        if strategy == SubjectStrategy::Topic {
            return self.fetch_from(&subject::of_value(strategy, topic, ""), query).await;
        }
        let name = query.record.unwrap_or(topic);
        let exact = subject::of_value(strategy, topic, name);
        if name.contains('.') || !self.versions(&exact).await?.is_empty() {
            return self.fetch_from(&exact, query).await;
        }
        // Subjects have full names, and an event type may leave out the namespace.
        let subjects = self.registry.subjects().await.map_err(failure(&exact))?;
        let records =
            subjects.iter().filter_map(|known| subject::record_in(strategy, topic, known));
        match records.filter(|record| shape::answers_to(record, name)).collect::<Vec<_>>()[..] {
            [] => Err(lacking(&exact, None)),
            [record] => {
                let query = Query { record: Some(record), ..*query };
                self.fetch_from(&subject::of_value(strategy, topic, record), &query).await
            }
            [first, second, ..] => Err(bad(
                BadKind::UnknownType,
                format!("{name} could be {first} or {second}; map it to one in encoding.types"),
            )),
        }
    }

    async fn versions(&self, subject: &str) -> Result<Vec<u32>, Failure> {
        self.registry.versions(subject).await.map_err(failure(subject))
    }

    async fn fetch_version(
        &self,
        subject: &str,
        version: Option<u32>,
    ) -> Result<(u32, Value), Failure> {
        let found = self.registry.fetch(subject, version).await.map_err(failure(subject))?;
        found.map(|found| (found.id, found.shape)).ok_or_else(|| lacking(subject, version))
    }

    async fn fetch_from(&self, subject: &str, query: &Query<'_>) -> Result<Writer, Failure> {
        let version = query.version.or(pinned_version(query.encoding, subject, query.record));
        let (mut id, mut shape) = self.fetch_version(subject, version).await?;
        if version.is_none() {
            // Only now is the record's full name known, and a pin may go by that.
            let record = shape::defined_name(&shape);
            if let Some(pin) = pinned_version(query.encoding, subject, record.as_deref()) {
                (id, shape) = self.fetch_version(subject, Some(pin)).await?;
            }
        }
        let (branch, shape) = choose_record(subject, shape, query.record)?;
        let plan = self.plan(&shape).map_err(|reason| failure(subject)(unusable(&reason)))?;
        let mut writer = Writer::new(subject, id, plan);
        if let Some(branch) = branch {
            write_long(branch as i64, &mut writer.prefix);
        }
        Ok(writer)
    }

    fn plan(&self, shape: &Value) -> Result<Arc<Plan>, String> {
        let text = shape.to_string();
        if let Some(plan) = lock(&self.plans).get(&text) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(schema::compile(&text)?);
        let mut plans = lock(&self.plans);
        if plans.len() >= MAX_SHARED_PLANS {
            plans.clear();
        }
        plans.insert(text, plan.clone());
        Ok(plan)
    }
}

/// The record to write, and its place if the subject holds a union. Anything but a record is
/// refused: Confluent's clients frame a bare `bytes` in a way of their own.
fn choose_record(
    subject: &str,
    whole: Value,
    name: Option<&str>,
) -> Result<(Option<usize>, Value), Failure> {
    let types = shape::definitions(&whole);
    let branches = whole.as_array().map_or(std::slice::from_ref(&whole), Vec::as_slice);
    let mut records = branches.iter().enumerate().filter_map(|(index, branch)| {
        let record = branch.as_str().and_then(|name| types.get(name).copied()).unwrap_or(branch);
        let full_name = shape::defined_name(record).filter(|_| shape::is_record(record))?;
        name.is_none_or(|name| shape::answers_to(&full_name, name)).then_some((index, record))
    });
    match (records.next(), records.next()) {
        (Some((index, record)), None) => {
            let record = Library::of([&whole]).expand(record);
            let record = record.map_err(|reason| failure(subject)(unusable(&reason)))?;
            Ok((whole.is_array().then_some(index), record))
        }
        (first, _) => {
            let how_many = if first.is_none() { "no" } else { "more than one" };
            let named = name.map(|name| format!(" named \"{name}\"")).unwrap_or_default();
            let reason = format!(
                "subject {subject} holds {how_many} record{named}; \
                 map the event's type to a record in encoding.types"
            );
            Err(bad(BadKind::UnknownType, reason))
        }
    }
}

fn bad(kind: BadKind, reason: String) -> Failure {
    BadEvent::new(kind, printable(&reason)).into()
}

fn lacking(subject: &str, version: Option<u32>) -> Failure {
    let what = version.map_or("subject".to_owned(), |version| format!("version {version} of"));
    bad(BadKind::UnknownType, format!("the registry has no {what} {subject}; register it"))
}

fn failure(subject: &str) -> impl Fn(RegistryError) -> Failure {
    move |error| match error {
        RegistryError::Unavailable(fault) => fault.into(),
        RegistryError::Refused(reason) => bad(
            BadKind::SchemaRefused,
            format!(
                "the schema for subject {subject} is refused: {reason}; \
                 `postrider schema check` tells what to mend"
            ),
        ),
    }
}
