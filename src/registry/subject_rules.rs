//! Asks the registry for a subject's write rules.

use serde::Deserialize;

use super::client::{Registry, SchemaResponse};
use super::compatibility::config_paths;
use super::http::{RegistryError, segment};
use super::rules::Rules;
use crate::codec::RuleCheck;
use crate::model::Fault;

/// The rules that the registry adds to each newly registered schema.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configured {
    default_rule_set: Rules,
    override_rule_set: Rules,
}

pub fn evaluate(registry: &Registry, subject: &str, rules: &Rules) -> RuleCheck {
    rules.evaluate(subject, &registry.settings.ignore_rules)
}

/// The id and the rules of the subject's latest version, if it has one.
pub async fn latest(
    registry: &Registry,
    subject: &str,
) -> Result<(Option<u32>, Rules), RegistryError> {
    let latest = registry.version(subject, None).await?;
    Ok(latest.map(|latest| (latest.raw.id, latest.rules.clone())).unwrap_or_default())
}

pub async fn of_id(registry: &Registry, subject: &str, id: u32) -> Result<Rules, RegistryError> {
    let path = format!("/schemas/ids/{id}?subject={}", segment(subject));
    let response =
        registry.http.get::<SchemaResponse>(&path).await?.filter(|it| it.raw.schema.is_some());
    let unknown = || registry.http.incomplete(&format!("schema {id} of subject {subject}"));
    Ok(response.ok_or_else(unknown)?.rules)
}

/// Checks the rules of the latest version and of schema `id` or, without an id, those that a
/// new version would get. Returns the warning, if any. A blocking rule is returned as the
/// error.
pub async fn review(
    registry: &Registry,
    subject: &str,
    id: Option<u32>,
) -> Result<Option<Fault>, RegistryError> {
    let (latest_id, rules) = latest(registry, subject).await?;
    let warning = evaluate(registry, subject, &rules)?;
    let more = match id {
        Some(_) if id == latest_id => Rules::default(),
        Some(id) => of_id(registry, subject, id).await?,
        None => configured(registry, subject).await?,
    };
    Ok(warning.or(evaluate(registry, subject, &more)?))
}

async fn configured(registry: &Registry, subject: &str) -> Result<Rules, RegistryError> {
    for path in config_paths(subject) {
        if let Some(found) = registry.http.get::<Configured>(&path).await? {
            return Ok(found.default_rule_set.and(found.override_rule_set));
        }
    }
    Err(registry.http.unexpected_response("with no configuration").into())
}
