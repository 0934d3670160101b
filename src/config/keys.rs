//! Recognises configuration keys, and gives the error for an unknown one.

use std::sync::LazyLock;

use indexmap::IndexSet;

use super::KEYS;
use crate::model::{Fault, nearest};

fn all() -> impl Iterator<Item = &'static str> {
    static OF_OUTBOX: LazyLock<Vec<String>> = LazyLock::new(|| {
        let encoding = KEYS.iter().filter(|key| key.starts_with("encoding."));
        encoding.map(|key| format!("outbox.{key}")).collect()
    });
    KEYS.iter().copied().chain(OF_OUTBOX.iter().map(String::as_str))
}

/// Returns the map that contains `key`, with its trailing dot.
pub fn map_of(key: &str) -> Option<String> {
    let mut maps = all().filter_map(|known| known.strip_suffix('*'));
    maps.find(|map| key.len() > map.len() && key.starts_with(map)).map(String::from)
}

pub fn is_known(key: &str) -> bool {
    map_of(key).is_some() || all().any(|known| known == key)
}

/// Returns the error for an unknown key. `shown` is the key as the message prints it.
pub fn unknown(key: &str, shown: &str) -> Fault {
    let inside = members(&format!("{key}."));
    if !inside.is_empty() {
        let example = if inside[0] == "*" { "name" } else { &inside[0] };
        return Fault::config(format!("{shown} is a section, and cannot have a value"))
            .fix(format!("write [{key}] on a line of its own, with {example} = ... below it"));
    }
    let fault = Fault::config(format!("unknown key {shown}"));
    let (section, corrected) = correct_spelling(key);
    if let Some(known) = corrected {
        return fault.fix(format!("did you mean {known}?"));
    }
    match in_another_section(key) {
        Some(known) if known.contains('.') => fault.fix(format!("did you mean {known}?")),
        Some(known) => fault.fix(format!("did you mean {known}? It goes above the first section")),
        None => {
            let place = section.strip_suffix('.').map_or("the top".into(), |at| format!("[{at}]"));
            fault.fix(format!("remove it; {place} takes {}", members(&section).join(", ")))
        }
    }
}

/// The names directly below `section`, which is empty or ends in a dot.
fn members(section: &str) -> Vec<String> {
    let below = all().filter_map(|key| Some(key.strip_prefix(section)?.split('.').next()?.into()));
    Vec::from_iter(below.collect::<IndexSet<String>>())
}

/// Corrects the spelling of `key`, one segment at a time. Returns the last section that matched,
/// and the corrected key if that is a known one.
fn correct_spelling(key: &str) -> (String, Option<String>) {
    let mut section = String::new();
    let mut rest = key;
    loop {
        let names = members(&section);
        if names == ["*"] {
            return (section.clone(), Some(section + rest));
        }
        let (name, below) = rest.split_once('.').unwrap_or((rest, ""));
        let Some(near) = nearest(name, names.iter().map(String::as_str)) else {
            return (section, None);
        };
        let corrected = format!("{section}{near}");
        if below.is_empty() || is_known(&corrected) {
            return (section, Some(corrected).filter(|corrected| is_known(corrected)));
        }
        (section, rest) = (corrected + ".", below);
    }
}

/// Finds a key of the same name in another section.
fn in_another_section(key: &str) -> Option<String> {
    let name = key.rsplit('.').next();
    let similarity = |known: &&&str| (strsim::jaro_winkler(key, known) * 1000.0) as u32;
    let namesakes = KEYS.iter().filter(|known| known.rsplit('.').next() == name);
    namesakes.max_by_key(similarity).map(ToString::to_string)
}
