//! A `postrider.toml`, built key by key.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

/// Keys are TOML's dotted keys, such as `kafka.properties."linger.ms"`.
#[derive(Default)]
pub struct ConfigFile(BTreeMap<String, Value>);

impl ConfigFile {
    pub fn set(&mut self, key: &str, value: Value) {
        self.unset(key);
        self.0.insert(key.into(), value);
    }

    /// Removes the key and all below it.
    pub fn unset(&mut self, key: &str) {
        let below = format!("{key}.");
        self.0.retain(|known, _| known != key && !known.starts_with(&below));
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }
}

impl fmt::Display for ConfigFile {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(key, value)| writeln!(formatter, "{key} = {}", inline(value)))
    }
}

/// Formats a value as inline TOML. Strings, numbers and booleans are written as in JSON.
fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let member = |(name, value): (&String, _)| {
                format!("{} = {}", Value::from(name.as_str()), inline(value))
            };
            format!("{{ {} }}", members.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}
