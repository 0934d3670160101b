//! Compares the alert rules, the dashboard and the docs with the metrics that the relay serves.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use super::{await_metric, published};
use crate::commands::support::{commit_offset, insert_unseen};
use crate::harness::{Folder, Port, Process, Relay, Scenario, installed, order};

const ALERTS: &str = include_str!("../../../deploy/prometheus/alerts.yml");
const ALERT_TESTS: &str = include_str!("alerts_test.yml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana/dashboard.json");
const METRICS: &str = include_str!("../../../docs/reference/metrics.md");
const RUNBOOK: &str = include_str!("../../../docs/runbook.md");

fn promtool(arguments: &[&str]) -> Command {
    let mut command = Command::new(installed("promtool").join("promtool"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments);
    command
}

/// The metric names in `text`, without a histogram's `_bucket`, `_sum` or `_count` suffix.
fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let whole =
        |name| ["_bucket", "_sum", "_count"].iter().find_map(|part| str::strip_suffix(name, part));
    words.filter(|word| word.starts_with("postrider_")).map(|n| whole(n).unwrap_or(n)).collect()
}

#[test]
fn each_alert_fires_when_it_should_and_links_to_its_entry_in_the_runbook() {
    Process::run(&promtool(&["test", "rules", "tests/e2e/watching/alerts_test.yml"])).success();
    let mut alerts = Vec::new();
    for rule in ALERTS.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        let link = format!("runbook_url: docs/runbook.md#{}\n", name.to_lowercase());
        assert!(rule.contains(&link), "{name} lacks {link}");
        assert!(ALERT_TESTS.contains(&format!("alertname=\"{name}\"")), "{name} has no test");
        alerts.push(name);
    }
    let entries: Vec<_> = RUNBOOK.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(entries, alerts);
}

#[test]
fn the_dashboards_queries_are_promql() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(index, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("query:{index}"), "expr": query})
    };
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    let folder = Folder::new("rules");
    let file =
        folder.write("rules.yml", json!({"groups": [{"name": "all", "rules": rules}]}).to_string());
    let checked = Process::run(promtool(&["check", "rules"]).arg(file)).success();
    assert!(checked.stdout.contains(&format!(" {} rules found", rules.len())), "{checked:?}");
}

/// Returns `/metrics` of a relay that has a sample of every metric.
pub fn every_metric() -> String {
    let (scenario, collector) = (Scenario::new(), Port::reserve());
    scenario.set("metrics.consumer_lag", true);
    scenario.set("otlp.url", format!("http://{}", collector.address()));
    let (topic, group) = (scenario.topic(), format!("{} \"odd\\name\"", scenario.name));
    commit_offset(&scenario, &group, 0, 0);
    scenario.kafka.produce(&topic, None, Some(b"earlier"));
    scenario.insert_all(&[order("a"), order("b")]);
    scenario.set("tables.include", "/public.late.*/");
    let relay = scenario.set("outbox.existing_rows", "publish").start();
    await_metric(&relay, &published(&topic), |count| count == 2.0);
    await_metric(&relay, "postrider_slot_lag_bytes", |_| true);
    let lag = format!("postrider_consumer_lag_records{{group={group:?},topic={topic:?}}}");
    await_metric(&relay, &lag, |records| (1.0..=3.0).contains(&records));
    assert_eq!(relay.metric("postrider_latency_seconds_count"), Some(0.0), "existing rows");
    insert_unseen(&scenario, &[order("gap")]);
    await_metric(&relay, "postrider_gap_age_seconds{table=\"public.outbox\"}", |_| true);
    // This table's topic is missing, so its snapshot stays pending.
    scenario.db.execute(
        "CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1); ANALYZE late",
    );
    await_metric(&relay, "postrider_snapshot_estimated_rows{table=\"public.late\"}", |_| true);
    scenario.db.execute("ALTER TABLE late RENAME id TO late_id; CREATE TABLE late_copy (id int)");
    await_metric(&relay, "postrider_table_stale_keys{table=\"public.late\"}", |_| true);
    await_metric(&relay, "postrider_table_suspended{table=\"public.late_copy\"}", |_| true);
    relay.get("/metrics").unwrap().text()
}

#[test]
fn the_docs_list_exactly_the_served_metrics_and_no_file_names_another() {
    let text = every_metric();
    Relay::run(&promtool(&["check", "metrics"]), &text).success();
    let samples = text.lines().filter_map(|line| line.split(['{', ' ']).next());
    // Only a process with --config-dir has the last.
    let served: BTreeSet<_> = samples.flat_map(names).chain(["postrider_config_error"]).collect();
    assert_eq!(names(METRICS), served);
    for document in [ALERTS, ALERT_TESTS, DASHBOARD, RUNBOOK] {
        let unknown: Vec<_> = names(document).difference(&served).copied().collect();
        assert!(unknown.is_empty() && !names(document).is_empty(), "{unknown:?}");
    }
}
