//! A Confluent-compatible schema registry.

mod http;
mod mode;
pub mod subject;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::Method;
use schema_registry_converter::schema_registry_common::RawRegisteredSchema;
use serde_json::{Value, json};

pub use http::RegistryError;
use http::{Http, segment};
pub use mode::Mode;

use super::schema::Schema;
use super::schema::shape::{self, Library};
use crate::config::{self, Config};
use crate::model::{Fault, lock, printable};

const MAX_REFERENCES: usize = 500;
/// How far back a subject is searched for a schema that was registered in other words.
const MAX_VERSIONS_COMPARED: usize = 20;
const MAX_REMEMBERED_VERSIONS: usize = 1_000;
/// A version changes only if it is deleted for good and its number is used again.
const REMEMBER_VERSIONS_FOR: Duration = Duration::from_secs(30);

/// A schema from the registry, with the types that it refers to written into it.
pub struct Registered {
    pub id: u32,
    pub shape: Value,
}

type Remembered = HashMap<String, (Instant, Arc<RawRegisteredSchema>)>;

pub struct Registry {
    http: Http,
    pub settings: config::Registry,
    versions: Mutex<Remembered>,
}

impl Registry {
    pub fn new(settings: &config::Registry) -> Registry {
        let http = Http::new(settings);
        Registry { http, settings: settings.clone(), versions: Mutex::default() }
    }

    pub fn required_by(config: &Config) -> Result<Registry, Fault> {
        config.registry.as_ref().map(Registry::new).ok_or_else(Registry::not_configured)
    }

    pub fn not_configured() -> Fault {
        Fault::config("Avro needs a schema registry").fix("set registry.url")
    }

    pub async fn subjects(&self) -> Result<Vec<String>, RegistryError> {
        let subjects = self.http.get("/subjects").await?;
        Ok(subjects.ok_or_else(|| self.http.stranger("404 for its subjects"))?)
    }

    /// Newest first, and none for a subject that does not exist.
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
        let versions = format!("/subjects/{}/versions", segment(subject));
        let raw = match version {
            Some(version) => self.remembered(format!("{versions}/{version}")).await?,
            None => self.http.get(&format!("{versions}/latest")).await?.map(Arc::new),
        };
        let Some(raw) = raw else { return Ok(None) };
        let (id, _) = self.id_and_version(&raw)?;
        Ok(Some(Registered { id, shape: self.expand(raw).await? }))
    }

    /// The shape of the schema with this id.
    pub async fn fetch_id(&self, id: u32) -> Result<Option<Value>, RegistryError> {
        match self.http.get(&format!("/schemas/ids/{id}")).await? {
            Some(raw) => self.expand(Arc::new(raw)).await.map(Some),
            None => Ok(None),
        }
    }

    /// The id and version that `schema` has in the subject. Someone else may have registered it
    /// with other spacing, or with references where our text has the types themselves.
    pub async fn find(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<Option<(u32, u32)>, RegistryError> {
        let path = format!("/subjects/{}", segment(subject));
        if let Some(raw) = self.http.call(Method::POST, &path, body(schema)).await? {
            return Ok(Some(self.id_and_version(&raw)?));
        }
        for version in self.versions(subject).await?.into_iter().take(MAX_VERSIONS_COMPARED) {
            match self.fetch(subject, Some(version)).await {
                Ok(Some(found)) if found.shape == schema.shape => {
                    return Ok(Some((found.id, version)));
                }
                Ok(_) | Err(RegistryError::Refused(_)) => {}
                Err(unavailable) => return Err(unavailable),
            }
        }
        Ok(None)
    }

    /// The schema's id. Safe to repeat after a timeout.
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<u32, RegistryError> {
        let path = format!("/subjects/{}/versions", segment(subject));
        let raw: Option<RawRegisteredSchema> =
            self.http.call(Method::POST, &path, body(schema)).await?;
        Ok(raw.and_then(|raw| raw.id).ok_or_else(|| self.http.stranger("with no schema id"))?)
    }

    fn id_and_version(&self, raw: &RawRegisteredSchema) -> Result<(u32, u32), Fault> {
        raw.id.zip(raw.version).ok_or_else(|| self.http.stranger("with no schema id and version"))
    }

    async fn remembered(
        &self,
        path: String,
    ) -> Result<Option<Arc<RawRegisteredSchema>>, RegistryError> {
        if let Some((since, raw)) = lock(&self.versions).get(&path)
            && since.elapsed() < REMEMBER_VERSIONS_FOR
        {
            return Ok(Some(raw.clone()));
        }
        let raw = self.http.get::<RawRegisteredSchema>(&path).await?.map(Arc::new);
        if let Some(raw) = raw.as_ref().filter(|raw| raw.schema.is_some()) {
            let mut versions = lock(&self.versions);
            if versions.len() >= MAX_REMEMBERED_VERSIONS {
                versions.clear();
            }
            versions.insert(path, (Instant::now(), raw.clone()));
        }
        Ok(raw)
    }

    /// Follows references, each by its pinned version and each once.
    async fn expand(&self, root: Arc<RawRegisteredSchema>) -> Result<Value, RegistryError> {
        let mut shapes = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![root];
        while let Some(raw) = pending.pop() {
            shapes.push(self.shape_of(&raw)?);
            for reference in raw.references.iter().flatten() {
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
        let mut types = HashMap::new();
        for shape in &shapes[1..] {
            if let Some(name) = shape::defined_name(shape)
                && types.insert(name.clone(), shape).is_some_and(|other| other != shape)
            {
                return Err(unusable(&format!("it refers to two different versions of {name}")));
            }
        }
        Library::of(&shapes).expand(&shapes[0]).map_err(|reason| unusable(&reason))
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

fn body(schema: &Schema) -> Option<Value> {
    Some(json!({ "schema": schema.text }))
}

pub fn unusable(reason: &str) -> RegistryError {
    RegistryError::Refused(printable(&format!("the registered schema cannot be used: {reason}")))
}
