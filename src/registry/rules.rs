//! Write rules: the rules that a subject requires its producers to run, such as field encryption.
//!
//! The relay runs none, so it must not write to a subject that has one.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::codec::RuleCheck;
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

impl Rules {
    pub fn and(self, other: Rules) -> Rules {
        Rules([self.0, other.0].concat())
    }

    pub fn evaluate(&self, subject: &str, ignore_rules: &[String]) -> RuleCheck {
        let (ignored, enforced): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|rule| ignore_rules.contains(&rule.name));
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
}
