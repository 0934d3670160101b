//! Chooses the subject and the schema for a generated record, for both `run` and `doctor`.

use std::sync::Arc;

use super::client::Registry;
use super::compatibility;
use super::http::RegistryError;
use super::lookup::{self, Names};
use super::subject;
use super::submission::Submission;
use crate::codec::generated::{Candidates, compile};
use crate::codec::schema::Schema;
use crate::model::{Fault, printable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Register,
    /// Asks whether the registry would take a schema, and registers nothing.
    DryRun,
}

pub struct Choice {
    pub schema: Arc<Schema>,
    /// `None` in a dry run, for a schema that would be registered.
    pub id: Option<u32>,
    /// The indexes of the required columns that are optional in the schema.
    pub optional_fields: Vec<usize>,
    pub warning: Option<Fault>,
}

/// Chooses the subject. If subjects are named after records, Debezium's uses the name before it
/// was made legal for Avro. That subject is used if it exists and the relay's own does not.
pub async fn choose_subject(
    candidates: &Candidates,
    registry: &Registry,
    topic: &str,
) -> Result<String, RegistryError> {
    let [own, debeziums] = [&candidates.record, &candidates.verbatim_record]
        .map(|record| subject::of_generated(registry.settings.subject, topic, candidates, record));
    let continues = own != debeziums
        && registry.versions(&own).await?.is_empty()
        && !registry.versions(&debeziums).await?.is_empty();
    Ok(if continues { debeziums } else { own })
}

/// Chooses the exact schema if the subject has or accepts it, or else the one with the fewest
/// optional columns.
pub async fn choose(
    candidates: &Candidates,
    registry: &Registry,
    subject: &str,
    access: Access,
) -> Result<Choice, RegistryError> {
    let exact = candidates.exact();
    let refusal = match find_or_register(candidates, registry, subject, exact.clone(), access).await
    {
        Err(refusal @ RegistryError::Refused(_)) => refusal,
        outcome => return outcome,
    };
    let Some(row) = &candidates.row else { return Err(refusal) };
    let versions = registry.versions(subject).await?;
    let mut tried = Vec::new();
    // Most modes compare with the latest version, and the transitive ones with all.
    for compared in [&versions[..versions.len().min(1)], &versions] {
        let history = lookup::history(registry, subject, exact.document.language, compared).await?;
        let indexes =
            row.must_be_optional(history.versions.iter().map(|version| &version.normalized));
        if indexes != tried {
            let schema = compile(row.with_optional(&indexes).into())
                .map_err(|bad| RegistryError::Refused(bad.reason))?;
            match find_or_register(candidates, registry, subject, schema, access).await {
                Ok(choice) => {
                    let warning = Some(has_optional_columns(subject, &row.names(&indexes)));
                    return Ok(Choice { optional_fields: indexes, warning, ..choice });
                }
                Err(RegistryError::Refused(_)) => tried = indexes,
                Err(unavailable) => return Err(unavailable),
            }
        }
        if let Some(unknown) = history.missing {
            return Err(unknown.into());
        }
    }
    Err(refusal)
}

async fn find_or_register(
    candidates: &Candidates,
    registry: &Registry,
    subject: &str,
    schema: Arc<Schema>,
    access: Access,
) -> Result<Choice, RegistryError> {
    let submission = Submission::of(&schema.document);
    let (found, warning) = match candidates.is_key {
        true => lookup::find_key(registry, subject, &schema.document).await?,
        false => (lookup::find(registry, subject, submission, Names::Adjusted).await?, None),
    };
    let refused = |reason: &str| Err(RegistryError::Refused(reason.into()));
    let id = match (found, access) {
        (Some(found), _) => Some(found.id),
        (None, _) if !registry.settings.register => {
            return refused("registry.register is false");
        }
        (None, Access::Register) => Some(registry.register(subject, submission).await?),
        (None, Access::DryRun) if would_register(registry, subject, submission).await? => None,
        (None, Access::DryRun) => return refused("it is not compatible"),
    };
    Ok(Choice { schema, id, optional_fields: Vec::new(), warning })
}
fn has_optional_columns(subject: &str, names: &[&str]) -> Fault {
    Fault::failed(printable(&format!(
        "subject {subject} does not take the exact schema, so these columns are optional in it: {}",
        names.join(", ")
    )))
}

/// Whether the registry finds `schema` compatible with each version that the mode covers.
async fn would_register(
    registry: &Registry,
    subject: &str,
    schema: Submission<'_>,
) -> Result<bool, RegistryError> {
    let mut versions = registry.versions(subject).await?;
    if versions.len() > 1 && !compatibility::mode(&registry.http, subject).await?.is_transitive() {
        versions.truncate(1);
    }
    for version in versions {
        if !compatibility::accepts(&registry.http, subject, version, schema).await? {
            return Ok(false);
        }
    }
    Ok(true)
}
