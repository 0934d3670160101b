//! The client for a Confluent-compatible schema registry.

use std::collections::{BTreeSet, HashSet};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;
use reqwest::Method;
use schema_registry_converter::schema_registry_common::RawRegisteredSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::compatibility;
use super::context::Context;
use super::http::{Http, RegistryError, segment};
use super::rules::Rules;
use super::submission::{DEFAULT_TYPE, Submission};
use crate::codec::schema::{Language, MAX_REFERENCES, Source};
use crate::codec::{self, no_registry};
use crate::config::{self, Config};
use crate::model::{Fault, lock, printable};

const MAX_LISTED: usize = 1_000_000;
const MAX_CACHED_VERSIONS: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();
/// How long a version is cached. It changes only if it is hard-deleted and its number is reused.
const VERSION_CACHE_TTL: Duration = Duration::from_secs(30);

/// A schema from the registry, joined with those that it refers to.
pub struct Registered {
    pub id: u32,
    pub language: &'static dyn Language,
    pub normalized: Value,
    pub rules: Rules,
}

/// A registered schema's text, and then that of each version that it refers to.
pub struct Sources {
    pub language: &'static dyn Language,
    pub texts: Vec<Source>,
}

/// One schema, as the registry describes it.
#[derive(Deserialize)]
pub(super) struct SchemaResponse {
    #[serde(flatten)]
    pub raw: RawRegisteredSchema,
    #[serde(default, rename = "ruleSet")]
    pub rules: Rules,
}

#[derive(Clone, Copy)]
pub struct Found {
    pub id: u32,
    pub version: u32,
}

type VersionCache = LruCache<String, (Instant, Arc<SchemaResponse>)>;

pub struct Registry {
    pub(super) http: Http,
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
        self.subjects_starting("").await
    }

    /// Like `subjects`, but may leave out those without this prefix.
    pub async fn subjects_starting(&self, prefix: &str) -> Result<Vec<String>, RegistryError> {
        let query = if prefix.is_empty() {
            String::new()
        } else {
            format!("?subjectPrefix={}", segment(prefix))
        };
        let subjects = self.list::<String>(&format!("/subjects{query}")).await?;
        let subjects = subjects.ok_or_else(|| self.http.denied("list its subjects"))?;
        Ok(subjects.iter().filter_map(|it| self.context.own_name(it)).map(String::from).collect())
    }

    /// Lists a subject's versions, newest first. Empty if the subject does not exist.
    pub async fn versions(&self, subject: &str) -> Result<Vec<u32>, RegistryError> {
        let path = format!("/subjects/{}/versions", segment(subject));
        let mut versions = Vec::from_iter(self.list::<u32>(&path).await?.unwrap_or_default());
        versions.reverse();
        Ok(versions)
    }

    /// Reads all pages of a list. A registry that caps its lists does not say so, and one without
    /// paging repeats itself, so the end is a page that has nothing new.
    async fn list<T: DeserializeOwned + Ord>(
        &self,
        path: &str,
    ) -> Result<Option<BTreeSet<T>>, RegistryError> {
        let Some(mut all) = self.http.get::<BTreeSet<T>>(path).await? else { return Ok(None) };
        let (separator, mut known) = (if path.contains('?') { '&' } else { '?' }, 0);
        while all.len() > known {
            known = all.len();
            if known > MAX_LISTED {
                return Err(self
                    .http
                    .unexpected_response(&format!("a list of over {MAX_LISTED} entries"))
                    .into());
            }
            all.extend(
                self.http
                    .get::<Vec<T>>(&format!("{path}{separator}offset={known}"))
                    .await?
                    .unwrap_or_default(),
            );
        }
        Ok(Some(all))
    }

    /// One version of a subject, or the latest.
    pub async fn fetch(
        &self,
        subject: &str,
        version: Option<u32>,
    ) -> Result<Option<Registered>, RegistryError> {
        let Some(response) = self.version(subject, version).await? else { return Ok(None) };
        let (id, rules) = (self.found(&response)?.id, response.rules.clone());
        let Sources { language, texts } = self.with_references(response).await?;
        let normalized = language.link(&texts).map_err(|reason| unusable(&reason))?;
        Ok(Some(Registered { id, language, normalized, rules }))
    }

    pub async fn fetch_id(&self, id: u32) -> Result<Option<Sources>, RegistryError> {
        match self.http.get(&format!("/schemas/ids/{id}")).await? {
            Some(response) => self.with_references(Arc::new(response)).await.map(Some),
            None => Ok(None),
        }
    }

    /// Registers the schema and returns its id. Safe to repeat after a timeout.
    pub async fn register(
        &self,
        subject: &str,
        schema: Submission<'_>,
    ) -> Result<u32, RegistryError> {
        let path = format!("/subjects/{}/versions", segment(subject));
        let raw = self.http.call::<RawRegisteredSchema>(Method::POST, &path, schema.body()).await;
        // Some registries fail, where they should refuse, if the subject is in another language.
        if let Err(RegistryError::Unavailable(_)) = raw {
            self.check_language(subject, schema.document.language).await?;
        }
        let raw =
            raw?.ok_or_else(|| self.http.denied(&format!("register under subject {subject}")))?;
        Ok(raw.id.ok_or_else(|| self.http.unexpected_response("with no schema id"))?)
    }

    /// Refuses if the subject's latest version is in another language, unless the registry cannot tell.
    async fn check_language(
        &self,
        subject: &str,
        language: &dyn Language,
    ) -> Result<(), RegistryError> {
        let Ok(Some(latest)) = self.version(subject, None).await else { return Ok(()) };
        let held = language_of(&latest.raw)?;
        match held.registry_type() == language.registry_type()
            || !compatibility::mode(&self.http, subject)
                .await
                .is_ok_and(|it| !it.directions.is_empty())
        {
            true => Ok(()),
            false => Err(RegistryError::Refused(other_language(held, language))),
        }
    }

    pub(super) async fn look_up(
        &self,
        subject: &str,
        schema: Submission<'_>,
    ) -> Result<Option<SchemaResponse>, RegistryError> {
        let path = format!("/subjects/{}", segment(subject));
        self.http.call(Method::POST, &path, schema.body()).await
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

    /// Fetches each version that `root` refers to, directly or not, once.
    pub(super) async fn with_references(
        &self,
        root: Arc<SchemaResponse>,
    ) -> Result<Sources, RegistryError> {
        let (language, mut texts) = (language_of(&root.raw)?, Vec::new());
        let mut seen = HashSet::new();
        let mut pending = vec![(String::new(), root)];
        while let Some((name, response)) = pending.pop() {
            let text = response
                .raw
                .schema
                .clone()
                .ok_or_else(|| self.http.unexpected_response("with no schema"))?;
            texts.push(Source { name, text });
            for reference in response.raw.references.iter().flatten() {
                let (subject, version) = (&reference.subject, reference.version);
                if !seen.insert((reference.name.clone(), subject.clone(), version)) {
                    continue;
                }
                if seen.len() > MAX_REFERENCES {
                    return Err(unusable(&format!("it has over {MAX_REFERENCES} references")));
                }
                let path =
                    format!("/subjects/{}/versions/{version}?deleted=true", segment(subject));
                let missing =
                    || unusable(&format!("it refers to version {version} of {subject}, now gone"));
                pending.push((
                    reference.name.clone(),
                    self.get_cached(path).await?.ok_or_else(missing)?,
                ));
            }
        }
        Ok(Sources { language, texts })
    }
}

fn language_of(raw: &RawRegisteredSchema) -> Result<&'static dyn Language, RegistryError> {
    let name = raw.schema_type.as_deref().unwrap_or(DEFAULT_TYPE);
    let mut languages = codec::languages().map(|(_, language)| language);
    languages
        .find(|it| it.registry_type() == name)
        .ok_or_else(|| unusable(&format!("its type is {name}")))
}

pub fn other_language(held: &dyn Language, wanted: &dyn Language) -> String {
    format!("it is {} and not {}", held.title(), wanted.title())
}

pub fn unusable(reason: &str) -> RegistryError {
    RegistryError::Refused(printable(&format!("the registered schema cannot be used: {reason}")))
}
