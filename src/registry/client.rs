//! The client for a Confluent-compatible schema registry.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;
use reqwest::Method;
use schema_registry_converter::schema_registry_common::RawRegisteredSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::context::Context;
use super::http::{Http, RegistryError, segment};
use super::mode::Mode;
use super::rules::Rules;
use crate::codec::schema::normalized::{self, Library};
use crate::codec::schema::{AVRO, Schema, legal_names};
use crate::codec::{RuleCheck, no_registry};
use crate::config::{self, Config};
use crate::model::{Fault, lock, printable};

const MAX_REFERENCES: usize = 500;
const MAX_CACHED_VERSIONS: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();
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
pub(super) struct SchemaResponse {
    #[serde(flatten)]
    pub raw: RawRegisteredSchema,
    #[serde(default, rename = "ruleSet")]
    rules: Rules,
}

#[derive(Clone, Copy)]
pub struct Found {
    pub id: u32,
    pub version: u32,
}

/// The rules that the registry adds to each newly registered schema.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configured {
    default_rule_set: Rules,
    override_rule_set: Rules,
}

#[derive(Deserialize)]
struct Level {
    #[serde(rename = "compatibilityLevel", alias = "compatibility")]
    name: Option<String>,
}

#[derive(Deserialize)]
struct CompatibilityResponse {
    is_compatible: bool,
}

type VersionCache = LruCache<String, (Instant, Arc<SchemaResponse>)>;

pub struct Registry {
    http: Http,
    context: Context,
    pub settings: config::Registry,
    versions: Mutex<VersionCache>,
}

impl Registry {
    pub fn new(settings: &config::Registry) -> Registry {
        let (http, context) = (Http::new(settings), Context::of_url(&settings.url));
        let versions = Mutex::new(LruCache::sparse(MAX_CACHED_VERSIONS));
        Registry { http, context, settings: settings.clone(), versions }
    }

    pub fn required_by(config: &Config) -> Result<Registry, Fault> {
        config.registry.as_ref().map(Registry::new).ok_or_else(no_registry)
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

    /// The fault for a version that the registry lists but does not return.
    pub fn missing_version(&self, subject: &str, version: u32) -> Fault {
        self.http.incomplete(&format!("version {version} of subject {subject}"))
    }

    pub(super) async fn look_up(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<Option<SchemaResponse>, RegistryError> {
        let path = format!("/subjects/{}", segment(subject));
        self.http.call(Method::POST, &path, body(schema)).await
    }

    /// The subject's own mode, or else the registry's.
    pub async fn mode(&self, subject: &str) -> Result<Mode, RegistryError> {
        for path in config_paths(subject) {
            if let Some(Level { name: Some(name) }) = self.http.get(&path).await? {
                return Ok(name
                    .parse()
                    .map_err(|_| self.http.unexpected_response("with an unknown mode"))?);
            }
        }
        Err(self.http.unexpected_response("with no compatibility mode").into())
    }

    pub async fn set_mode(&self, subject: &str, mode: Mode) -> Result<(), RegistryError> {
        // Some registries treat NONE as deleting the rule, and fail if there is none to delete.
        if mode.directions.is_empty() && self.mode(subject).await? == mode {
            return Ok(());
        }
        let path = format!("/config/{}", segment(subject));
        let body = Some(json!({ "compatibility": mode }));
        let response: Option<Value> = self.http.call(Method::PUT, &path, body).await?;
        response.map(drop).ok_or_else(|| RegistryError::Refused("the subject is gone".into()))
    }

    /// Asks the registry whether `schema` is compatible with a version that it has listed.
    pub async fn accepts(
        &self,
        subject: &str,
        version: u32,
        schema: &Schema,
    ) -> Result<bool, RegistryError> {
        let path = format!("/compatibility/subjects/{}/versions/{version}", segment(subject));
        let response: Option<CompatibilityResponse> =
            self.http.call(Method::POST, &path, body(schema)).await?;
        Ok(response.ok_or_else(|| self.missing_version(subject, version))?.is_compatible)
    }

    /// Whether the registry finds `schema` compatible with each version that the mode covers.
    pub async fn would_register(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<bool, RegistryError> {
        let mut versions = self.versions(subject).await?;
        if versions.len() > 1 && !self.mode(subject).await?.is_transitive() {
            versions.truncate(1);
        }
        for version in versions {
            if !self.accepts(subject, version, schema).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn evaluate_rules(&self, subject: &str, rules: &Rules) -> RuleCheck {
        rules.evaluate(subject, &self.settings.ignore_rules)
    }

    /// The id and the rules of the subject's latest version, if it has one.
    pub async fn latest_rules(&self, subject: &str) -> Result<(Option<u32>, Rules), RegistryError> {
        let latest = self.version(subject, None).await?;
        Ok(latest.map(|latest| (latest.raw.id, latest.rules.clone())).unwrap_or_default())
    }

    pub async fn rules_of(&self, subject: &str, id: u32) -> Result<Rules, RegistryError> {
        let path = format!("/schemas/ids/{id}?subject={}", segment(subject));
        let response =
            self.http.get::<SchemaResponse>(&path).await?.filter(|it| it.raw.schema.is_some());
        let unknown = || self.http.incomplete(&format!("schema {id} of subject {subject}"));
        Ok(response.ok_or_else(unknown)?.rules)
    }

    /// Checks the rules of the latest version and of schema `id` or, without an id, those that a
    /// new version would get. Returns the warning, if any. A blocking rule is returned as the
    /// error.
    pub async fn review_rules(
        &self,
        subject: &str,
        id: Option<u32>,
    ) -> Result<Option<Fault>, RegistryError> {
        let (latest_id, latest) = self.latest_rules(subject).await?;
        let warning = self.evaluate_rules(subject, &latest)?;
        let more = match id {
            Some(_) if id == latest_id => Rules::default(),
            Some(id) => self.rules_of(subject, id).await?,
            None => self.configured_rules(subject).await?,
        };
        Ok(warning.or(self.evaluate_rules(subject, &more)?))
    }

    async fn configured_rules(&self, subject: &str) -> Result<Rules, RegistryError> {
        for path in config_paths(subject) {
            if let Some(found) = self.http.get::<Configured>(&path).await? {
                return Ok(found.default_rule_set.and(found.override_rule_set));
            }
        }
        Err(self.http.unexpected_response("with no configuration").into())
    }

    /// Fetches one version, or the latest. `None` if it is missing or comes from another context.
    pub(super) async fn version(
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
    pub(super) fn is_own(
        &self,
        SchemaResponse { raw, .. }: &SchemaResponse,
    ) -> Result<bool, Fault> {
        let subject =
            raw.subject.as_ref().ok_or_else(|| self.http.unexpected_response("with no subject"))?;
        Ok(self.context.own_name(subject).is_some())
    }

    pub(super) fn found(
        &self,
        SchemaResponse { raw, .. }: &SchemaResponse,
    ) -> Result<Found, Fault> {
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
            lock(&self.versions).put(path, (Instant::now(), response.clone()));
        }
        Ok(response)
    }

    /// Returns `root` and then each schema version that it references, once each and normalized.
    pub(super) async fn with_references(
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
        if let Some(other) = raw.schema_type.as_ref().filter(|kind| *kind != AVRO) {
            return Err(unusable(&format!("it is {other} and not Avro")));
        }
        let json = serde_json::from_str(text).map_err(|error| unusable(&error.to_string()))?;
        Ok(normalized::of(&json))
    }
}

/// The first of `schemas`, with the types that it uses from the others inlined.
pub(super) fn join(schemas: &[Value]) -> Result<Value, RegistryError> {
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

/// The paths of the subject's configuration and of the registry's global one, in lookup order.
fn config_paths(subject: &str) -> [String; 2] {
    [format!("/config/{}?defaultToGlobal=true", segment(subject)), "/config".into()]
}

fn body(schema: &Schema) -> Option<Value> {
    Some(match schema.schema_type {
        AVRO => json!({ "schema": schema.text }),
        other => json!({ "schema": schema.text, "schemaType": other }),
    })
}

pub fn unusable(reason: &str) -> RegistryError {
    RegistryError::Refused(printable(&format!("the registered schema cannot be used: {reason}")))
}
