//! Finds the problems that publishing a table's changes would run into. Registers nothing.

use super::choice::{Access, choose, choose_subject};
use super::client::Registry;
use super::http::RegistryError;
use super::subject_rules;
use crate::codec::generated::Candidates;
use crate::codec::{Part, WriterSpec};
use crate::model::{Fault, FaultKind};
use crate::plan::TablePlan;

const EXCLUDE_COLUMN_FIX: &str = "rename the column, or leave it out with tables.exclude_columns";

#[derive(Default)]
pub struct Review {
    /// Why every change would be a bad event, and the fix.
    pub rejection: Option<(String, &'static str)>,
    pub blocks: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

pub async fn review_table(plan: &TablePlan, registry: Option<&Registry>) -> Result<Review, Fault> {
    let mut review = Review::default();
    let specs = match plan.generated_schemas() {
        Ok(specs) => specs,
        Err(bad) => {
            return Ok(Review {
                rejection: Some((bad.reason.clone(), EXCLUDE_COLUMN_FIX)),
                ..review
            });
        }
    };
    let Some(registry) = registry else { return Ok(review) };
    for spec in specs {
        match spec {
            Ok(WriterSpec { topic, part: Part::Generated(candidates), .. }) => {
                review_schema(candidates, topic, registry, &mut review).await?;
            }
            Ok(_) => {}
            Err(bad) => {
                review.rejection.get_or_insert((bad.reason.clone(), EXCLUDE_COLUMN_FIX));
            }
        }
    }
    Ok(review)
}

/// The schema id in the table's keys. It is `None` if they have none, or none is registered yet. The
/// inner error is why the registry refuses their schema.
pub async fn key_schema_id(
    plan: &TablePlan,
    registry: Option<&Registry>,
) -> Result<Result<Option<u32>, String>, Fault> {
    let specs = plan.generated_schemas().unwrap_or_default();
    let Some((Ok(WriterSpec { topic, part: Part::Generated(candidates), .. }), registry)) =
        specs.first().zip(registry)
    else {
        return Ok(Ok(None));
    };
    if !candidates.is_key {
        return Ok(Ok(None));
    }
    let subject = choose_subject(candidates, registry, topic).await?;
    match choose(candidates, registry, &subject, Access::DryRun).await {
        Ok(choice) => Ok(Ok(choice.id)),
        Err(RegistryError::Refused(_)) => Ok(Err(rejection(registry, &subject).0)),
        Err(RegistryError::Unavailable(fault)) => Err(fault),
    }
}

async fn review_schema(
    candidates: &Candidates,
    topic: &str,
    registry: &Registry,
    review: &mut Review,
) -> Result<(), Fault> {
    let subject = choose_subject(candidates, registry, topic).await?;
    let warnings = async {
        let choice = choose(candidates, registry, &subject, Access::DryRun).await?;
        // Optional columns are worth a line in the log, but there is nothing to fix.
        let of_key = choice.warning.filter(|_| candidates.is_key);
        Ok([of_key, subject_rules::review(registry, &subject, choice.id).await?])
    };
    match warnings.await {
        Ok(warnings) => review.warnings.extend(warnings.into_iter().flatten()),
        Err(RegistryError::Refused(_)) => {
            review.rejection.get_or_insert(rejection(registry, &subject));
        }
        Err(RegistryError::Unavailable(fault)) if fault.kind == FaultKind::Block => {
            review.blocks.push(fault);
        }
        Err(RegistryError::Unavailable(fault)) => return Err(fault),
    }
    Ok(())
}

fn rejection(registry: &Registry, subject: &str) -> (String, &'static str) {
    match registry.settings.register {
        true => (
            format!("subject {subject} holds a schema that the columns are not compatible with"),
            "undo the change of the columns; relax the subject's compatibility only once every consumer can read the new schema",
        ),
        false => (
            format!("subject {subject} lacks their schema, and registry.register is false"),
            "register the schema that the relay logs, or set registry.register = true",
        ),
    }
}
