//! Writes docs/reference/keys.md, and checks the defaults that it states.

use super::kafka_properties::RESERVED;
use super::key_list::{Entry, SECTIONS};
use super::parse;
use crate::model::Fault;

const INTRODUCTION: &str = "# Keys

<!-- Generated from src/config/key_list.rs. -->

Each key has its default in brackets. [Configuration](configuration.md) says how to write values.
";

/// Enables each optional feature, since a feature's keys are refused while it is off.
const BASE: &str = r#"
name = "shop"
postgres.url = "host=db"
kafka.brokers = "kafka:9092"
registry.url = "http://registry:8081"
outbox.existing_rows = "skip"
tables.include = ["public.orders"]
large_payloads.url = "s3://bucket/prefix"
"#;

fn quoted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ")
}

#[test]
fn the_page_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for (title, entries) in SECTIONS {
        page += &format!("\n## {title}\n\n");
        for Entry { names, default, meaning } in *entries {
            let default = if default.is_empty() { String::new() } else { format!(" ({default})") };
            page += &format!("- {}{default}:{meaning}\n", quoted(names.iter().copied()));
        }
    }
    page += "\n## Reserved Kafka properties\n\nThe relay refuses a value for these that differs from its own, and says why: ";
    page += &quoted(RESERVED.iter().map(|it| it.name));
    page += ". `max.in.flight` may be at most 5.\n";
    expect_test::expect_file!["../../docs/reference/keys.md"].assert_eq(&page);
}

/// Whether adding `line` changes no setting, in the first outbox style that accepts it.
fn is_default(line: &str) -> Result<bool, Fault> {
    let loaded = |text: String| parse(&text).map(|config| format!("{config:#?}"));
    let in_style = |style: &str| {
        Ok::<_, Fault>(loaded(format!("{BASE}{style}{line}"))? == loaded(format!("{BASE}{style}"))?)
    };
    in_style("").or_else(|_| in_style("outbox.style = 'debezium'\n"))
}

#[test]
fn setting_a_stated_default_changes_nothing() {
    assert_eq!(is_default("shutdown_timeout = '11s'"), Ok(false));
    let (mut faults, mut checked) = (Vec::new(), 0);
    for Entry { names, default, .. } in SECTIONS.iter().flat_map(|(_, entries)| *entries) {
        let ["", default, ""] = default.split('`').collect::<Vec<_>>()[..] else { continue };
        let default = if default == "name" { "<name>" } else { default }.replace("<name>", "shop");
        let is_toml = serde_json::from_str::<serde_json::Value>(&default).is_ok();
        let value = if is_toml { default } else { format!("{default:?}") };
        // Setting this key, even to the default name, stops the relay managing the publication.
        for key in names.iter().filter(|key| **key != "tables.publication") {
            let line = format!("{key} = {value}");
            checked += 1;
            match is_default(&line) {
                Ok(true) => {}
                Ok(false) => faults.push(format!("{line} is not the default")),
                Err(fault) => faults.push(format!("{line} is refused: {fault}")),
            }
        }
    }
    assert!(faults.is_empty() && checked > 20, "of {checked}: {faults:#?}");
}
