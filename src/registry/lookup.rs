//! Finding the id that a subject has for a schema.

use serde_json::Value;

use super::client::{Found, Registry, SchemaResponse, Sources};
use super::http::RegistryError;
use super::key_layout::key_layout;
use super::submission::Submission;
use crate::codec::schema::{Document, Language};
use crate::model::{Fault, printable};

/// How many recent versions of a value's subject are searched for an equal schema with other text.
pub const MAX_VERSIONS_COMPARED: usize = 20;

/// How registered type names are compared with a schema's names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    Exact,
    /// Also matches names that are equal once made legal for Avro. Debezium registers illegal ones.
    Adjusted,
}

pub struct Version {
    pub found: Found,
    /// The normalized schema, with its names made legal for Avro.
    pub normalized: Value,
    has_legal_names: bool,
}

/// Some of a subject's versions, in the order requested. Any that is unusable, or in another
/// language, is omitted.
#[derive(Default)]
pub struct History {
    pub versions: Vec<Version>,
    /// Set if the registry listed a version and then did not return it.
    pub missing: Option<Fault>,
}

impl History {
    /// Finds `schema`. Exact names win over adjusted ones, even those of a newer version.
    fn find(&self, schema: &Document, names: Names) -> Option<Found> {
        let equal = || self.versions.iter().filter(|it| it.normalized == schema.normalized);
        let adjusted = || equal().find(|_| names == Names::Adjusted);
        equal().find(|it| it.has_legal_names).or_else(adjusted).map(|it| it.found)
    }

    fn find_layout(&self, schema: &Document) -> Option<Found> {
        let layout = key_layout(&schema.normalized);
        self.versions.iter().find(|it| key_layout(&it.normalized) == layout).map(|it| it.found)
    }
}

/// Finds `schema` in the subject. Another client may have registered it with different spacing,
/// or with references where our text has the types inline.
pub async fn find(
    registry: &Registry,
    subject: &str,
    submission: Submission<'_>,
    names: Names,
) -> Result<Option<Found>, RegistryError> {
    if let Some(response) = registry.look_up(subject, submission).await?
        && registry.is_own(&response)?
        && has_references_of(&response, submission)
    {
        return Ok(Some(registry.found(&response)?));
    }
    find_equal(registry, subject, submission.document, names).await
}

/// Finds a recent version that means the same as `schema`.
pub async fn find_equal(
    registry: &Registry,
    subject: &str,
    schema: &Document,
    names: Names,
) -> Result<Option<Found>, RegistryError> {
    let mut versions = registry.versions(subject).await?;
    versions.truncate(MAX_VERSIONS_COMPARED);
    Ok(history(registry, subject, schema.language, &versions).await?.find(schema, names))
}

/// Whether a lookup's answer refers to the same versions. Some registries compare only the text.
fn has_references_of(response: &SchemaResponse, submission: Submission<'_>) -> bool {
    let mut known = response.raw.references.iter().flatten();
    known.all(|known| {
        submission.references.iter().all(|it| {
            it.name != known.name || (&it.subject, it.version) == (&known.subject, known.version)
        })
    })
}

/// Finds the schema id for a topic's keys, with a warning if keys may change partitions.
///
/// A key's bytes contain the id and determine the partition. Earlier releases always used
/// `schema` itself, so that is preferred. Next is the newest version with the same key layout.
pub async fn find_key(
    registry: &Registry,
    subject: &str,
    schema: &Document,
) -> Result<(Option<Found>, Option<Fault>), RegistryError> {
    let mut exact = None;
    if let Some(response) = registry.look_up(subject, Submission::of(schema)).await? {
        let found = registry.found(&response)?;
        match (registry.is_own(&response)?, registry.settings.key_ids_from_other_contexts) {
            (true, _) => exact = Some(found),
            (false, Some(true)) => return Ok((Some(found), None)),
            (false, Some(false)) => {}
            (false, None) => return Err(in_another_context(subject, &response, found).into()),
        }
    }
    let mut versions = registry.versions(subject).await?;
    versions.retain(|version| exact.is_none_or(|exact| *version > exact.version));
    let history = history(registry, subject, schema.language, &versions).await?;
    let newest_same_layout = history.find_layout(schema);
    if let Some(exact) = exact.or_else(|| history.find(schema, Names::Exact)) {
        let newer = newest_same_layout.filter(|it| it.version > exact.version && it.id != exact.id);
        return Ok((Some(exact), newer.map(|newer| has_two_ids(subject, exact, newer))));
    }
    if let Some(unknown) = history.missing {
        return Err(unknown.into());
    }
    let keys_move = newest_same_layout.is_none() && !versions.is_empty();
    Ok((newest_same_layout, keys_move.then(|| gets_a_new_id(subject))))
}

pub async fn history(
    registry: &Registry,
    subject: &str,
    language: &dyn Language,
    versions: &[u32],
) -> Result<History, RegistryError> {
    let mut history = History::default();
    for &version in versions {
        let Some(response) = registry.version(subject, Some(version)).await? else {
            history.missing = Some(registry.http.missing_version(subject, version));
            continue;
        };
        let found = registry.found(&response)?;
        match registry.with_references(response).await {
            Ok(Sources { language: own, texts }) => {
                let is_comparable = own.registry_type() == language.registry_type();
                if is_comparable
                    && let Ok((normalized, has_legal_names)) = own.link_adjusted(&texts)
                {
                    history.versions.push(Version { found, normalized, has_legal_names });
                }
            }
            Err(RegistryError::Refused(_)) => {}
            Err(unavailable) => return Err(unavailable),
        }
    }
    Ok(history)
}

fn in_another_context(subject: &str, response: &SchemaResponse, Found { id, .. }: Found) -> Fault {
    let other = response.raw.subject.as_deref().unwrap_or_default();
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
