//! Checks the defaults in docs/configuration.md. src/config/tests.rs checks its list of keys.

use postrider::config;
use postrider::model::Fault;

use super::page::{Page, rows};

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

/// Whether adding `line` changes no setting, in the first outbox style that accepts it.
fn is_default(line: &str) -> Result<bool, Fault> {
    let loaded = |text: String| config::parse(&text).map(|config| format!("{config:#?}"));
    let in_style = |style: &str| {
        Ok::<_, Fault>(loaded(format!("{BASE}{style}{line}"))? == loaded(format!("{BASE}{style}"))?)
    };
    in_style("").or_else(|_| in_style("outbox.style = 'debezium'\n"))
}

#[test]
fn setting_a_documented_default_changes_nothing() {
    assert_eq!(is_default("shutdown_timeout = '11s'"), Ok(false));
    let reference = Page::at("docs/configuration.md");
    let (mut faults, mut checked) = (Vec::new(), 0);
    for row in rows(&reference.text, "key") {
        let [key, default] = [row[0], row[1]].map(|cell| cell.split('`').collect::<Vec<_>>());
        let (["", key, ""], ["", default, ""]) = (&key[..], &default[..]) else { continue };
        let default = if *default == "name" { "<name>" } else { default };
        let default = default.replace("<name>", "shop");
        // Setting this key, even to the default name, stops the relay managing the publication.
        if *key == "tables.publication" {
            continue;
        }
        let is_toml = serde_json::from_str::<serde_json::Value>(&default).is_ok();
        let line = format!("{key} = {}", if is_toml { default } else { format!("{default:?}") });
        checked += 1;
        match is_default(&line) {
            Ok(true) => {}
            Ok(false) => faults.push(format!("{line} is not the default")),
            Err(fault) => faults.push(format!("{line} is refused: {fault}")),
        }
    }
    assert!(faults.is_empty() && checked > 20, "of {checked}: {faults:#?}");
}
