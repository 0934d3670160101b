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
pub use rules::{RuleCheck, Rules};

use super::schema::normalized::{self, Library};
use super::schema::{Schema, legal_names};
use crate::config::{self, Config};
use crate::model::{Fault, lock, printable};

const MAX_REFERENCES: usize = 500;
const MAX_CACHED_VERSIONS: usize = 1_000;
/// How long a version is cached. It changes only if it is hard-deleted and its number is reused.
const VERSION_CACHE_TTL: Duration = Duration::from_secs(30);

/// A schema from the registry, with the types that it references inlined.
pub struct Registered {
    pub id: u32,
    pub normalized: Value,
    pub rules: Rules,
}

/// One schema, as the registry describes it.
#[derive(Deserialize)]
struct SchemaResponse {
    #[serde(flatten)]
    raw: RawRegisteredSchema,
    #[serde(default, rename = "ruleSet")]
    rules: Rules,
}

type VersionCache = HashMap<String, (Instant, Arc<SchemaResponse>)>;

pub struct Registry {
    http: Http,
    context: Context,
    pub settings: config::Registry,
    versions: Mutex<VersionCache>,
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
        let subjects =
            subjects.ok_or_else(|| self.http.unexpected_response("404 for its subjects"))?;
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
        let Some(response) = self.version(subject, version).await? else { return Ok(None) };
        let (id, rules) = (self.found(&response)?.id, response.rules.clone());
        Ok(Some(Registered {
            id,
            rules,
            normalized: join(&self.with_references(response).await?)?,
        }))
    }

    /// Fetches the name and the normalized form of the schema with this id. Names in that form are
    /// made legal for Avro, so that schemas registered by Debezium can be used to read records.
    pub async fn fetch_id(
        &self,
        id: u32,
    ) -> Result<Option<(Option<String>, Value)>, RegistryError> {
        let response = self.http.get(&format!("/schemas/ids/{id}")).await?;
        let Some(response) = response else { return Ok(None) };
        let schemas = self.with_references(Arc::new(response)).await?;
        let legal: Vec<_> = schemas.iter().map(legal_names).collect();
        Ok(Some((normalized::defined_name(&schemas[0]), join(&legal)?)))
    }

    /// Registers the schema and returns its id. Safe to repeat after a timeout.
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<u32, RegistryError> {
        let path = format!("/subjects/{}/versions", segment(subject));
        let raw: Option<RawRegisteredSchema> =
            self.http.call(Method::POST, &path, body(schema)).await?;
        Ok(raw
            .and_then(|raw| raw.id)
            .ok_or_else(|| self.http.unexpected_response("with no schema id"))?)
    }

    /// Fetches one version, or the latest. `None` if it is missing or comes from another context.
    async fn version(
        &self,
        subject: &str,
        version: Option<u32>,
    ) -> Result<Option<Arc<SchemaResponse>>, RegistryError> {
        let versions = format!("/subjects/{}/versions", segment(subject));
        let response = match version {
            Some(version) => self.get_cached(format!("{versions}/{version}")).await?,
            None => self.http.get(&format!("{versions}/latest")).await?.map(Arc::new),
        };
        let Some(response) = response else { return Ok(None) };
        Ok(self.is_own(&response)?.then_some(response))
    }

    /// Whether the response is from the relay's context. The subject's name is not compared, since
    /// an alias makes the registry answer with another subject.
    fn is_own(&self, SchemaResponse { raw, .. }: &SchemaResponse) -> Result<bool, Fault> {
        let subject =
            raw.subject.as_ref().ok_or_else(|| self.http.unexpected_response("with no subject"))?;
        Ok(self.context.own_name(subject).is_some())
    }

    fn found(&self, SchemaResponse { raw, .. }: &SchemaResponse) -> Result<Found, Fault> {
        let found = raw.id.zip(raw.version).map(|(id, version)| Found { id, version });
        found.ok_or_else(|| self.http.unexpected_response("with no schema id and version"))
    }

    async fn get_cached(&self, path: String) -> Result<Option<Arc<SchemaResponse>>, RegistryError> {
        if let Some((since, response)) = lock(&self.versions).get(&path)
            && since.elapsed() < VERSION_CACHE_TTL
        {
            return Ok(Some(response.clone()));
        }
        let response = self.http.get::<SchemaResponse>(&path).await?.map(Arc::new);
        // A response from another context is not cached: it changes as soon as the relay's own
        // context has that version.
        let is_cacheable =
            |it: &&Arc<SchemaResponse>| it.raw.schema.is_some() && self.is_own(it) == Ok(true);
        if let Some(response) = response.as_ref().filter(is_cacheable) {
            let mut versions = lock(&self.versions);
            if versions.len() >= MAX_CACHED_VERSIONS {
                versions.clear();
            }
            versions.insert(path, (Instant::now(), response.clone()));
        }
        Ok(response)
    }

    /// Returns `root` and then each schema version that it references, once each and normalized.
    async fn with_references(
        &self,
        root: Arc<SchemaResponse>,
    ) -> Result<Vec<Value>, RegistryError> {
        let mut schemas = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![root];
        while let Some(response) = pending.pop() {
            schemas.push(self.normalize(&response.raw)?);
            for reference in response.raw.references.iter().flatten() {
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
                pending.push(self.get_cached(path).await?.ok_or_else(missing)?);
            }
        }
        Ok(schemas)
    }

    fn normalize(&self, raw: &RawRegisteredSchema) -> Result<Value, RegistryError> {
        let text =
            raw.schema.as_ref().ok_or_else(|| self.http.unexpected_response("with no schema"))?;
        if let Some(other) = raw.schema_type.as_ref().filter(|kind| *kind != "AVRO") {
            return Err(unusable(&format!("it is {other} and not Avro")));
        }
        let json = serde_json::from_str(text).map_err(|error| unusable(&error.to_string()))?;
        Ok(normalized::of(&json))
    }
}

/// The first of `schemas`, with the types that it uses from the others inlined.
fn join(schemas: &[Value]) -> Result<Value, RegistryError> {
    let mut types = HashMap::new();
    for normalized in &schemas[1..] {
        if let Some(name) = normalized::defined_name(normalized)
            && types.insert(name.clone(), normalized).is_some_and(|other| other != normalized)
        {
            return Err(unusable(&format!("it refers to two different versions of {name}")));
        }
    }
    Library::of(schemas).expand(&schemas[0]).map_err(|reason| unusable(&reason))
}

fn body(schema: &Schema) -> Option<Value> {
    Some(json!({ "schema": schema.text }))
}

pub fn unusable(reason: &str) -> RegistryError {
    RegistryError::Refused(printable(&format!("the registered schema cannot be used: {reason}")))
}
