//! Finding the id that a subject has for a schema.

use reqwest::Method;
use serde_json::Value;

use super::http::segment;
use super::{Answer, Registry, RegistryError, body, join};
use crate::encode::schema::{Schema, key_layout, legal_names};
use crate::model::{Fault, printable};

/// How far back a value's subject is searched for a schema that was registered in other words.
const MAX_VERSIONS_COMPARED: usize = 20;

#[derive(Clone, Copy)]
pub struct Found {
    pub id: u32,
    pub version: u32,
}

/// Which registered names count as a schema's own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    Exact,
    /// Also those that equal them once they are made legal. Debezium registers illegal ones.
    Adjusted,
}

pub struct Version {
    pub found: Found,
    /// With legal names.
    pub shape: Value,
    has_legal_names: bool,
}

/// Some of a subject's versions, in the order asked for. Those that are no usable Avro are left out.
#[derive(Default)]
pub struct History {
    pub versions: Vec<Version>,
    /// A version that the registry listed, and then did not give.
    pub missing: Option<Fault>,
}

impl History {
    /// The schema's own names win over adjusted ones, whichever is newer.
    fn find(&self, schema: &Schema, names: Names) -> Option<Found> {
        let equal = || self.versions.iter().filter(|it| it.shape == schema.shape);
        let adjusted = || equal().find(|_| names == Names::Adjusted);
        equal().find(|it| it.has_legal_names).or_else(adjusted).map(|it| it.found)
    }

    fn find_layout(&self, schema: &Schema) -> Option<Found> {
        let layout = key_layout(&schema.shape);
        self.versions.iter().find(|it| key_layout(&it.shape) == layout).map(|it| it.found)
    }
}

impl Registry {
    /// Someone else may have registered `schema` with other spacing, or with references where our
    /// text has the types themselves.
    pub async fn find(
        &self,
        subject: &str,
        schema: &Schema,
        names: Names,
    ) -> Result<Option<Found>, RegistryError> {
        if let Some(answer) = self.look_up(subject, schema).await?
            && self.is_own(&answer)?
        {
            return Ok(Some(self.found(&answer)?));
        }
        let mut versions = self.versions(subject).await?;
        versions.truncate(MAX_VERSIONS_COMPARED);
        Ok(self.history(subject, &versions).await?.find(schema, names))
    }

    /// The id for a topic's keys, and a warning if keys may be in other partitions than before.
    ///
    /// A key's bytes hold the id and choose the partition. Earlier releases always used `schema`
    /// itself, so that comes first. Next is the newest version that lays a key out alike.
    pub async fn find_key(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<(Option<Found>, Option<Fault>), RegistryError> {
        let mut exact = None;
        if let Some(answer) = self.look_up(subject, schema).await? {
            let found = self.found(&answer)?;
            match (self.is_own(&answer)?, self.settings.key_ids_from_other_contexts) {
                (true, _) => exact = Some(found),
                (false, Some(true)) => return Ok((Some(found), None)),
                (false, Some(false)) => {}
                (false, None) => return Err(in_another_context(subject, &answer, found).into()),
            }
        }
        let mut versions = self.versions(subject).await?;
        versions.retain(|version| exact.is_none_or(|exact| *version > exact.version));
        let history = self.history(subject, &versions).await?;
        let newest_alike = history.find_layout(schema);
        if let Some(exact) = exact.or_else(|| history.find(schema, Names::Exact)) {
            let newer = newest_alike.filter(|it| it.version > exact.version && it.id != exact.id);
            return Ok((Some(exact), newer.map(|newer| has_two_ids(subject, exact, newer))));
        }
        if let Some(unknown) = history.missing {
            return Err(unknown.into());
        }
        let keys_move = newest_alike.is_none() && !versions.is_empty();
        Ok((newest_alike, keys_move.then(|| gets_a_new_id(subject))))
    }

    pub async fn history(&self, subject: &str, versions: &[u32]) -> Result<History, RegistryError> {
        let mut history = History::default();
        for &version in versions {
            let Some(answer) = self.version(subject, Some(version)).await? else {
                history.missing = Some(self.missing_version(subject, version));
                continue;
            };
            let found = self.found(&answer)?;
            let read = self.with_references(answer).await.and_then(|shapes| {
                let legal: Vec<_> = shapes.iter().map(legal_names).collect();
                Ok(Version { found, has_legal_names: legal == shapes, shape: join(&legal)? })
            });
            match read {
                Ok(version) => history.versions.push(version),
                Err(RegistryError::Refused(_)) => {}
                Err(unavailable) => return Err(unavailable),
            }
        }
        Ok(history)
    }

    /// The fault for a version that the registry has listed, and then does not give.
    pub fn missing_version(&self, subject: &str, version: u32) -> Fault {
        self.http.incomplete(&format!("version {version} of subject {subject}"))
    }

    async fn look_up(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<Option<Answer>, RegistryError> {
        let path = format!("/subjects/{}", segment(subject));
        self.http.call(Method::POST, &path, body(schema)).await
    }
}

fn in_another_context(subject: &str, answer: &Answer, Found { id, .. }: Found) -> Fault {
    let other = answer.raw.subject.as_deref().unwrap_or_default();
    Fault::block(printable(&format!(
        "subject {subject} lacks the key's schema, which {other} has as id {id} in another \
         context, and keys that change their id move to other partitions"
    )))
    .fix(format!(
        "set registry.key_ids_from_other_contexts to true if the topic's keys have id {id} \
         already, as an earlier release would have written them, and otherwise to false"
    ))
}

fn has_two_ids(subject: &str, used: Found, newer: Found) -> Fault {
    Fault::failed(printable(&format!(
        "the relay writes keys with id {} of subject {subject}, and keys that were written with \
         its newer id {} are in other partitions",
        used.id, newer.id
    )))
    .fix(format!(
        "if the topic's latest keys have the newer id, soft-delete version {} of the subject \
         before the relay starts",
        used.version
    ))
}

fn gets_a_new_id(subject: &str) -> Fault {
    Fault::failed(printable(&format!(
        "no version of subject {subject} has the key's fields and types, so keys get a new id and \
         move to other partitions, where compaction does not match them with the old ones"
    )))
    .fix("if the key was not meant to change, restore its columns and the settings for their types")
}
