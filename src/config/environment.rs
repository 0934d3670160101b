//! `POSTRIDER_SECTION__KEY` environment variables, which override the file.

use std::collections::BTreeMap;
use std::ffi::OsString;

use toml::Value;

use super::document::{Document, Entries, Entry};
use super::keys;
use crate::model::{Fault, printable};

const PREFIX: &str = "POSTRIDER_";

pub fn apply(
    document: &mut Document,
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<(), Fault> {
    // Sorted so that a variable for all outboxes is applied before those for a single one.
    let mut settings: BTreeMap<(Option<usize>, String), Entry> = BTreeMap::new();
    for (variable, value) in variables {
        let variable = variable.to_string_lossy();
        let Some(path) = variable.strip_prefix(PREFIX) else { continue };
        let (outbox, key) = key_of(path);
        let shown = printable(&format!("{key} (from {variable})"));
        if !keys::is_known(&key) {
            // Kubernetes sets POSTRIDER_PORT and similar variables for a service of that name.
            if path.contains("__") {
                return Err(keys::unknown(&key, &shown));
            }
            continue;
        }
        let Ok(value) = value.into_string() else {
            return Err(Fault::config(format!("{shown} is not UTF-8")).fix("set it to UTF-8 text"));
        };
        // Compose and Helm pass an empty value for a setting that was left out.
        if value.is_empty() {
            continue;
        }
        let entry = Entry { value: Value::String(value), shown, from_environment: true };
        if let Some(other) = settings.insert((outbox, key), entry) {
            let variable = printable(&variable);
            return Err(Fault::config(format!("{} is also set by {variable}", other.shown))
                .fix("unset one of the two"));
        }
    }

    let mut for_every_outbox = Entries::new();
    for ((outbox, key), entry) in settings {
        match outbox {
            None if key.starts_with("outbox.") => {
                for outbox in &mut document.outboxes {
                    outbox.insert(key.clone(), entry.clone());
                }
                for_every_outbox.insert(key, entry);
            }
            None => drop(document.shared.insert(key, entry)),
            Some(index) => {
                let count = document.outboxes.len();
                if index > count {
                    return Err(Fault::config(format!("{} skips outbox {count}", entry.shown))
                        .fix("number the outboxes from 0, without gaps"));
                }
                if index == count {
                    document.outboxes.push(for_every_outbox.clone());
                }
                document.outboxes[index].insert(key, entry);
            }
        }
    }
    Ok(())
}

/// Returns the outbox's index, if the variable has one, and the dotted key.
fn key_of(path: &str) -> (Option<usize>, String) {
    let mut names: Vec<&str> = path.split("__").collect();
    let outbox = match names[..] {
        [section, index, _, ..] if section.eq_ignore_ascii_case("outbox") => index.parse().ok(),
        _ => None,
    };
    if outbox.is_some() {
        names.remove(1);
    }
    let as_written = names.join(".");
    let key = as_written.to_ascii_lowercase();
    let key = match keys::map_of(&key) {
        Some(map) if map.starts_with("kafka.") => format!("{map}{}", kafka_name(&key[map.len()..])),
        Some(map) if map == "outbox.columns." => key,
        // Event types and record names are case-sensitive.
        Some(map) => format!("{map}{}", &as_written[map.len()..]),
        None => key,
    };
    (outbox, key)
}

/// Restores the dots in a Kafka property's name, which a shell variable's name cannot contain.
fn kafka_name(name: &str) -> String {
    match name.strip_suffix("_file") {
        Some(name) => format!("{}_file", name.replace('_', ".")),
        None if name == "log_level" => name.to_owned(),
        None => name.replace('_', "."),
    }
}
