//! Finds and registers a document together with its imports. Each import's subject is its path, as
//! with Confluent's serializers.

use super::client::{Found, Registry};
use super::http::RegistryError;
use super::lookup::{self, Names};
use super::submission::{Reference, Submission};
use crate::codec::schema::Document;

/// Finds the document in the subject, with imports that are equal to its own.
pub async fn find(
    registry: &Registry,
    subject: &str,
    document: &Document,
) -> Result<Option<Found>, RegistryError> {
    match references(registry, document).await? {
        Some(references) => {
            lookup::find(
                registry,
                subject,
                Submission { document, references: &references },
                Names::Exact,
            )
            .await
        }
        // Another client may have registered the imports under other subjects.
        None => lookup::find_equal(registry, subject, document, Names::Exact).await,
    }
}

/// The versions of the document's imports. `None` if one is not registered.
pub async fn references(
    registry: &Registry,
    document: &Document,
) -> Result<Option<Vec<Reference>>, RegistryError> {
    resolve(registry, document, false).await
}

/// Registers the imports that are missing, and then the document. Returns its id.
pub async fn register(
    registry: &Registry,
    subject: &str,
    document: &Document,
) -> Result<u32, RegistryError> {
    let references = resolve(registry, document, true).await?.ok_or_else(|| {
        RegistryError::Refused(
            "the registry took one of its imports, and does not give it back".into(),
        )
    })?;
    let id = registry.register(subject, Submission { document, references: &references }).await?;
    // Records under an id with other imports would be misread.
    if !references.is_empty() && find(registry, subject, document).await?.is_none() {
        return Err(RegistryError::Refused(format!(
            "the registry gives it id {id}, which has other imports"
        )));
    }
    Ok(id)
}

async fn resolve(
    registry: &Registry,
    document: &Document,
    may_register: bool,
) -> Result<Option<Vec<Reference>>, RegistryError> {
    let mut known = Vec::new();
    for (name, import) in document.all_imports() {
        let submission = Submission { document: import, references: &direct(import, &known) };
        let found = async {
            match lookup::find(registry, name, submission, Names::Exact).await? {
                None if may_register => {
                    registry.register(name, submission).await?;
                    lookup::find(registry, name, submission, Names::Exact).await
                }
                found => Ok(found),
            }
        };
        let found = found.await.map_err(|error| match error {
            RegistryError::Refused(reason) => {
                RegistryError::Refused(format!("its import {name}: {reason}"))
            }
            unavailable => unavailable,
        })?;
        let Some(Found { version, .. }) = found else { return Ok(None) };
        known.push(Reference { name: name.clone(), subject: name.clone(), version });
    }
    Ok(Some(direct(document, &known)))
}

fn direct(document: &Document, known: &[Reference]) -> Vec<Reference> {
    let reference = |(name, _): &(String, _)| known.iter().find(|it| it.name == *name).cloned();
    document.imports.iter().filter_map(reference).collect()
}
