//! Write rules: the rules that a subject requires its producers to run, such as field encryption.
//!
//! The relay runs none, so it must not write to a subject that has one.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::http::segment;
use super::{Registry, RegistryError, SchemaResponse};
use crate::model::{Fault, printable};

const CONSUMER_MODES: [&str; 4] = ["READ", "UPGRADE", "DOWNGRADE", "UPDOWN"];

/// The enabled write rules of a `ruleSet`.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Option<Map<String, Value>>")]
pub struct Rules(Vec<Rule>);

#[derive(Clone)]
struct Rule {
    name: String,
    kind: String,
}

/// A rule in an unknown list, or with an unknown mode, counts as a write rule.
impl From<Option<Map<String, Value>>> for Rules {
    fn from(rule_set: Option<Map<String, Value>>) -> Rules {
        let lists = rule_set.iter().flatten().filter(|(name, _)| *name != "migrationRules");
        let rules = lists.filter_map(|(_, list)| list.as_array()).flatten().filter(|rule| {
            rule["disabled"] != true && !CONSUMER_MODES.iter().any(|mode| rule["mode"] == *mode)
        });
        let text = |member: &Value| member.as_str().unwrap_or("unnamed").to_owned();
        Rules(rules.map(|it| Rule { name: text(&it["name"]), kind: text(&it["type"]) }).collect())
    }
}

/// The rules that the registry adds to each newly registered schema.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configured {
    default_rule_set: Rules,
    override_rule_set: Rules,
}

/// `Err` if a write rule blocks the relay. `Ok(Some(warning))` if `registry.ignore_rules` names all
/// of the write rules.
pub type RuleCheck = Result<Option<Fault>, Fault>;

impl Registry {
    pub fn evaluate_rules(&self, subject: &str, Rules(rules): &Rules) -> RuleCheck {
        let (ignored, enforced): (Vec<_>, Vec<_>) =
            rules.iter().partition(|rule| self.settings.ignore_rules.contains(&rule.name));
        let listed = |rules: &[&Rule]| {
            let rules = rules.iter().map(|Rule { name, kind }| format!("\"{name}\" ({kind})"));
            let rules = rules.collect::<Vec<_>>().join(" and ");
            printable(&format!("subject {subject} has the write rule {rules}"))
        };
        if !enforced.is_empty() {
            return Err(Fault::block(format!(
                "{}, which the relay cannot run, so its records would go out unencrypted and \
                 unchecked",
                listed(&enforced)
            ))
            .fix(
                "leave this data to a producer that runs the rule, or, to publish it as it is in \
                 the database, name the rule in registry.ignore_rules",
            ));
        }
        Ok((!ignored.is_empty()).then(|| {
            Fault::failed(format!(
                "{}, which is not run, so its records go out unencrypted and unchecked",
                listed(&ignored)
            ))
            .fix("take the rule out of registry.ignore_rules unless that is intended")
        }))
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
        for path in super::mode::config_paths(subject) {
            if let Some(found) = self.http.get::<Configured>(&path).await? {
                return Ok(Rules([found.default_rule_set.0, found.override_rule_set.0].concat()));
            }
        }
        Err(self.http.unexpected_response("with no configuration").into())
    }
}
