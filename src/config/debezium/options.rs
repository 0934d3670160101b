//! Tracks the options that are still to be translated, and the problems found so far.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde_json::Value;

use crate::config::release::Release;
use crate::model::{Fault, nearest, printable};

pub type Properties = BTreeMap<String, String>;

/// The prefix of each worker option's name, so that messages distinguish it from the connector's.
pub const WORKER: &str = "the worker's ";

/// How the names end of the options that keep tables or fields from being published.
const HIDING: [&str; 5] = [".include.list", ".exclude.list", ".include", ".exclude", ".blacklist"];

/// The options that were not translated.
pub struct LeftOut {
    pub without_effect: Vec<String>,
    pub warnings: Vec<String>,
}

pub struct Options {
    remaining: Properties,
    pub has_worker: bool,
    pub release: Release,
    /// Every name that was looked up. These are the suggestions for a misspelt name.
    pub looked_up: BTreeSet<String>,
    without_effect: BTreeSet<String>,
    /// The warnings for options that Debezium does not know.
    unknown: Vec<String>,
    /// The first problem of each option. Later ones only follow from it.
    problems: BTreeMap<String, String>,
}

/// Converts an object to properties. As in Kafka Connect, numbers and booleans become text, and a
/// null is an unset option.
pub fn flat(object: &Value) -> Result<Properties, String> {
    let mut properties = Properties::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        let text = match value {
            Value::Null => continue,
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => return Err(format!("gives {name} a list or an object, where text belongs")),
        };
        properties.insert(name.clone(), text);
    }
    Ok(properties)
}

/// Whether a config provider, a template, a shell or the reader fills the value in.
pub fn is_reference(value: &str) -> bool {
    // In one case only: "$ConnectionString" is the literal user name for Azure Event Hubs.
    let is_variable = |name: &str| {
        name.starts_with(|it: char| it.is_ascii_alphabetic())
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
            && (name == name.to_uppercase() || name == name.to_lowercase())
    };
    ["${", "{{", "$("].iter().any(|opening| value.contains(opening))
        || value.strip_prefix('$').is_some_and(is_variable)
        || value.starts_with('<') && value.contains('>')
        || value.strip_prefix("__").and_then(|it| it.strip_suffix("__")).is_some_and(is_variable)
}

/// Whether PEM text contains a private key, as a certificate bundle may.
pub fn has_private_key(value: &str) -> bool {
    value.contains("PRIVATE KEY")
}

/// Compares class names. Kafka Connect also accepts a name without its package.
pub fn is_class(written: &str, class: &str) -> bool {
    written == class || class.rsplit('.').next() == Some(written)
}

impl Options {
    pub fn new(connector: Properties, worker: Option<Properties>) -> Self {
        let has_worker = worker.is_some();
        let worker = worker.into_iter().flatten().map(|(name, it)| (format!("{WORKER}{name}"), it));
        Options {
            remaining: worker
                .chain(connector)
                .map(|(name, it)| (name, it.trim().to_owned()))
                .collect(),
            has_worker,
            release: Release::NEWEST,
            unknown: Vec::new(),
            looked_up: BTreeSet::new(),
            without_effect: BTreeSet::new(),
            problems: BTreeMap::new(),
        }
    }

    pub fn peek(&self, name: &str) -> Option<&str> {
        self.remaining.get(name).map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.peek(name).is_some_and(|value| !value.is_empty())
    }

    pub fn names_below(&self, prefix: &str) -> Vec<String> {
        self.remaining.keys().filter(|name| name.starts_with(prefix)).cloned().collect()
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        if !self.has(new)
            && let Some(value) = self.remaining.remove(old)
        {
            self.remaining.insert(new.to_owned(), value);
        }
    }

    pub fn is_first_release(&self) -> bool {
        self.release < Release(2, 0)
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        if !self.has(name) {
            self.remaining.insert(name.to_owned(), value.to_owned());
        }
    }

    /// Consumes an option and returns its raw value, which may be a reference. Empty is unset.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.looked_up.insert(name.to_owned());
        self.remaining.remove(name).filter(|value| !value.is_empty())
    }

    /// Consumes an option whose actual value is needed, and so refuses a reference.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let value = self.take(name)?;
        if is_reference(&value) {
            self.refuse_reference(name);
            return None;
        }
        Some(value)
    }

    /// Consumes an option that may be a reference, and returns `None` if it is.
    pub fn literal(&mut self, name: &str, default: &str) -> Option<String> {
        Some(self.take(name).unwrap_or(default.into())).filter(|value| !is_reference(value))
    }

    pub fn required_list(&mut self, name: &str) -> Vec<String> {
        if !self.has(name) {
            self.required(name);
        }
        self.list(name)
    }

    pub fn required(&mut self, name: &str) -> String {
        if !self.has(name) {
            self.refuse(name, "is not set", "Debezium needs it too, so check the file");
        }
        self.text(name).unwrap_or_default()
    }

    pub fn list(&mut self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }

    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        let value = self.text(name)?;
        let chosen = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(&value));
        if chosen.is_none() {
            let known: Vec<_> = choices.iter().map(|(known, _)| *known).collect();
            let fix = format!("the relay can do {}", known.join(", "));
            self.refuse(name, "has a value that is not supported", fix);
        }
        chosen.map(|(_, chosen)| *chosen)
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    /// Refuses every value but these, and returns the one that is set.
    pub fn allow_only<'a>(&mut self, name: &str, values: &[&'a str]) -> Option<&'a str> {
        self.choice(name, &values.iter().map(|value| (*value, *value)).collect::<Vec<_>>())
    }

    /// Refuses the option if it is set.
    pub fn unsupported(&mut self, name: &str, fix: &str) {
        if self.take(name).is_some() {
            self.refuse(name, "is not supported", fix);
        }
    }

    /// Lists the option, if it is set, as one that changes no record.
    pub fn ignore(&mut self, name: &str) {
        if self.take(name).is_some() {
            self.without_effect.insert(name.to_owned());
        }
    }

    pub fn ignore_all(&mut self, prefix: &str) {
        self.names_below(prefix).iter().for_each(|name| self.ignore(name));
    }

    /// Drops the options under `prefix` without reporting them.
    pub fn discard_all(&mut self, prefix: &str) {
        self.remaining.retain(|name, _| !name.starts_with(prefix));
    }

    pub fn refuse_reference(&mut self, name: &str) {
        self.refuse(name, "is filled in from elsewhere", "write its value into a copy of the file");
    }

    /// Warns of an option that Debezium ignores too, unless it may have been meant to hide data.
    pub fn pass_over_unknown(&mut self, name: &str) {
        if self.remaining.remove(name).is_none_or(|value| value.is_empty()) {
            return;
        }
        // JSON has no comments, so people put a sign before an option to turn it off.
        let is_remark = name.starts_with(['/', '_', '#']);
        let is_close = |known: &&str| !is_remark && strsim::damerau_levenshtein(known, name) <= 3;
        let near = nearest(name, self.looked_up.iter().map(String::as_str).filter(is_close));
        let hides = |near: &&str| HIDING.iter().any(|end| near.ends_with(end));
        if let Some(near) = near.filter(hides) {
            let fix = format!("did you mean {near}? Debezium ignores it, so correct or remove it");
            return self.refuse(name, "is not known", fix);
        }
        let hint = near.map(|near| format!(" Did you mean {near}?")).unwrap_or_default();
        self.unknown
            .push(format!("{name} is left out, since Debezium does not read it either.{hint}"));
    }

    pub fn refuse(&mut self, name: &str, problem: impl Display, fix: impl Display) {
        self.problems
            .entry(name.to_owned())
            .or_insert_with(|| printable(&format!("{name} {problem}: {fix}")));
    }

    /// Returns the options that are left out, or one error that lists every problem.
    pub fn outcome(&self) -> Result<LeftOut, Fault> {
        let count = match self.problems.len() {
            0 => {
                let without_effect = self.without_effect.iter().cloned().collect();
                return Ok(LeftOut { without_effect, warnings: self.unknown.clone() });
            }
            1 => "1 option".to_owned(),
            count => format!("{count} options"),
        };
        let lines: Vec<_> = self.problems.values().cloned().collect();
        Err(Fault::config(format!("{count} cannot be imported")).why(lines.join("\n")).fix(
            "change or remove each in a copy of the file, if no consumer depends on what it does \
             and it hides no data: without a mask or a filter, the relay publishes what that hid",
        ))
    }
}
