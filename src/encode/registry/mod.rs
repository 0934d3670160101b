//! The client for a Confluent-compatible schema registry.

mod context;
mod http;
mod lookup;
mod mode;
mod rules;
pub mod subject;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::Method;
use schema_registry_converter::schema_registry_common::RawRegisteredSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use context::Context;
pub use http::RegistryError;
use http::{Http, segment};
use lookup::Found;
pub use lookup::Names;
pub use mode::Mode;
pub use rules::{RuleVerdict, Rules};

use super::schema::shape::{self, Library};
use super::schema::{Schema, legal_names};
use crate::config::{self, Config};
use crate::model::{Fault, lock, printable};

const MAX_REFERENCES: usize = 500;
const MAX_REMEMBERED_VERSIONS: usize = 1_000;
/// How long a version is cached. It changes only if it is hard-deleted and its number is reused.
const REMEMBER_VERSIONS_FOR: Duration = Duration::from_secs(30);

/// A schema from the registry, with the types that it references inlined.
pub struct Registered {
    pub id: u32,
    pub shape: Value,
    pub rules: Rules,
}

/// One schema, as the registry describes it.
#[derive(Deserialize)]
struct Answer {
    #[serde(flatten)]
    raw: RawRegisteredSchema,
    #[serde(default, rename = "ruleSet")]
    rules: Rules,
}

type Remembered = HashMap<String, (Instant, Arc<Answer>)>;

pub struct Registry {
    http: Http,
    context: Context,
    pub settings: config::Registry,
    versions: Mutex<Remembered>,
}

impl Registry {
    pub fn new(settings: &config::Registry) -> Registry {
        let (http, context) = (Http::new(settings), Context::of_url(&settings.url));
        Registry { http, context, settings: settings.clone(), versions: Mutex::default() }
    }

    pub fn required_by(config: &Config) -> Result<Registry, Fault> {
        config.registry.as_ref().map(Registry::new).ok_or_else(Registry::not_configured)
    }

    pub fn not_configured() -> Fault {
        Fault::config("Avro needs a schema registry").fix("set registry.url")
    }

    /// Lists the subjects in the relay's own context.
    pub async fn subjects(&self) -> Result<Vec<String>, RegistryError> {
        let subjects: Option<Vec<String>> = self.http.get("/subjects").await?;
        let subjects = subjects.ok_or_else(|| self.http.stranger("404 for its subjects"))?;
        Ok(subjects.iter().filter_map(|it| self.context.own_name(it)).map(String::from).collect())
    }

    /// Lists a subject's versions, newest first. Empty if the subject does not exist.
    pub async fn versions(&self, subject: &str) -> Result<Vec<u32>, RegistryError> {
        let path = format!("/subjects/{}/versions", segment(subject));
        let mut versions: Vec<u32> = self.http.get(&path).await?.unwrap_or_default();
        versions.sort_unstable_by(|a, b| b.cmp(a));
        Ok(versions)
    }

    /// One version of a subject, or the latest.
    pub async fn fetch(
        &self,
        subject: &str,
        version: Option<u32>,
    ) -> Result<Option<Registered>, RegistryError> {
        let Some(answer) = self.version(subject, version).await? else { return Ok(None) };
        let (id, rules) = (self.found(&answer)?.id, answer.rules.clone());
        Ok(Some(Registered { id, rules, shape: join(&self.with_references(answer).await?)? }))
    }

    /// Fetches the name and the normalized form of the schema with this id. Names in that form are
    /// made legal for Avro, so that schemas registered by Debezium can be used to read records.
    pub async fn fetch_id(
        &self,
        id: u32,
    ) -> Result<Option<(Option<String>, Value)>, RegistryError> {
        let answer = self.http.get(&format!("/schemas/ids/{id}")).await?;
        let Some(answer) = answer else { return Ok(None) };
        let shapes = self.with_references(Arc::new(answer)).await?;
        let legal: Vec<_> = shapes.iter().map(legal_names).collect();
        Ok(Some((shape::defined_name(&shapes[0]), join(&legal)?)))
    }

    /// Registers the schema and returns its id. Safe to repeat after a timeout.
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<u32, RegistryError> {
        let path = format!("/subjects/{}/versions", segment(subject));
        let raw: Option<RawRegisteredSchema> =
            self.http.call(Method::POST, &path, body(schema)).await?;
        Ok(raw.and_then(|raw| raw.id).ok_or_else(|| self.http.stranger("with no schema id"))?)
    }

    /// Fetches one version, or the latest. `None` if it is missing or comes from another context.
    async fn version(
        &self,
        subject: &str,
        version: Option<u32>,
    ) -> Result<Option<Arc<Answer>>, RegistryError> {
        let versions = format!("/subjects/{}/versions", segment(subject));
        let answer = match version {
            Some(version) => self.remembered(format!("{versions}/{version}")).await?,
            None => self.http.get(&format!("{versions}/latest")).await?.map(Arc::new),
        };
        let Some(answer) = answer else { return Ok(None) };
        Ok(self.is_own(&answer)?.then_some(answer))
    }

    /// Whether the response is from the relay's context. The subject's name is not compared, since
    /// an alias makes the registry answer with another subject.
    fn is_own(&self, Answer { raw, .. }: &Answer) -> Result<bool, Fault> {
        let subject = raw.subject.as_ref().ok_or_else(|| self.http.stranger("with no subject"))?;
        Ok(self.context.own_name(subject).is_some())
    }

    fn found(&self, Answer { raw, .. }: &Answer) -> Result<Found, Fault> {
        let found = raw.id.zip(raw.version).map(|(id, version)| Found { id, version });
        found.ok_or_else(|| self.http.stranger("with no schema id and version"))
    }

    async fn remembered(&self, path: String) -> Result<Option<Arc<Answer>>, RegistryError> {
        if let Some((since, answer)) = lock(&self.versions).get(&path)
            && since.elapsed() < REMEMBER_VERSIONS_FOR
        {
            return Ok(Some(answer.clone()));
        }
        let answer = self.http.get::<Answer>(&path).await?.map(Arc::new);
        // A response from another context is not cached: it changes as soon as the relay's own
        // context has that version.
        let lasts = |it: &&Arc<Answer>| it.raw.schema.is_some() && self.is_own(it) == Ok(true);
        if let Some(answer) = answer.as_ref().filter(lasts) {
            let mut versions = lock(&self.versions);
            if versions.len() >= MAX_REMEMBERED_VERSIONS {
                versions.clear();
            }
            versions.insert(path, (Instant::now(), answer.clone()));
        }
        Ok(answer)
    }

    /// Returns `root` and then each schema version that it references, once each and normalized.
    async fn with_references(&self, root: Arc<Answer>) -> Result<Vec<Value>, RegistryError> {
        let mut shapes = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![root];
        while let Some(answer) = pending.pop() {
            shapes.push(self.shape_of(&answer.raw)?);
            for reference in answer.raw.references.iter().flatten() {
                let (subject, version) = (&reference.subject, reference.version);
                if !seen.insert((subject.clone(), version)) {
                    continue;
                }
                if seen.len() > MAX_REFERENCES {
                    return Err(unusable(&format!("it has over {MAX_REFERENCES} references")));
                }
                let path =
                    format!("/subjects/{}/versions/{version}?deleted=true", segment(subject));
                let missing =
                    || unusable(&format!("it refers to version {version} of {subject}, now gone"));
                pending.push(self.remembered(path).await?.ok_or_else(missing)?);
            }
        }
        Ok(shapes)
    }

    fn shape_of(&self, raw: &RawRegisteredSchema) -> Result<Value, RegistryError> {
        let text = raw.schema.as_ref().ok_or_else(|| self.http.stranger("with no schema"))?;
        if let Some(other) = raw.schema_type.as_ref().filter(|kind| *kind != "AVRO") {
            return Err(unusable(&format!("it is {other} and not Avro")));
        }
        let json = serde_json::from_str(text).map_err(|error| unusable(&error.to_string()))?;
        Ok(shape::of(&json))
    }
}

/// The first of `shapes`, with the types that it uses from the others inlined.
fn join(shapes: &[Value]) -> Result<Value, RegistryError> {
    let mut types = HashMap::new();
    for shape in &shapes[1..] {
        if let Some(name) = shape::defined_name(shape)
            && types.insert(name.clone(), shape).is_some_and(|other| other != shape)
        {
            return Err(unusable(&format!("it refers to two different versions of {name}")));
        }
    }
    Library::of(shapes).expand(&shapes[0]).map_err(|reason| unusable(&reason))
}

fn body(schema: &Schema) -> Option<Value> {
    Some(json!({ "schema": schema.text }))
}

pub fn unusable(reason: &str) -> RegistryError {
    RegistryError::Refused(printable(&format!("the registered schema cannot be used: {reason}")))
}
