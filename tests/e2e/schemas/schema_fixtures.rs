//! Schemas and helpers for the tests of encoding.

use serde_json::{Value, json};

use crate::harness::*;

pub fn field(name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into()})
}

pub fn optional(name: &str) -> Value {
    json!({"name": name, "type": ["null", "string"], "default": null})
}

pub fn record(name: &str, fields: &[Value]) -> String {
    json!({"type": "record", "name": name, "fields": fields}).to_string()
}

/// `OrderCreated` with more fields.
pub fn order_schema(more: &[Value]) -> String {
    let mut schema: Value = serde_json::from_str(ORDER_CREATED).unwrap();
    schema["fields"].as_array_mut().unwrap().extend_from_slice(more);
    schema.to_string()
}

pub fn refund_schema() -> String {
    record("shop.Refund", &[field("cents", "long")])
}

pub fn refund(key: &str) -> Event {
    order(key).with_type("Refund").with_payload(json!({"cents": 250}))
}

/// Puts a proxy between the scenario's relay and the registry.
pub fn proxied(scenario: &Scenario) -> HttpProxy {
    let proxy = HttpProxy::to(&scenario.registry.url());
    scenario.set("registry.url", proxy.url());
    proxy
}

/// The findings of `doctor`'s schema check at this severity, with their fixes, one per line.
#[track_caller]
pub fn schema_findings(scenario: &Scenario, severity: &str) -> String {
    let report = scenario.run(&["doctor", "--json"]).json();
    let findings = report["findings"].as_array().unwrap().iter();
    let chosen = findings.filter(|it| it["check"] == "schemas" && it["severity"] == severity);
    chosen.map(|it| format!("{it}\n")).collect()
}

/// The subject of orders under the default strategy.
pub fn order_subject(scenario: &Scenario) -> String {
    format!("{}-shop.OrderCreated", scenario.topic())
}

/// Four types, leaves first: an `Invoice` has a `Tax` and a `Line`, which both have `Money`. The
/// registry shares identical schemas between subjects, so each scenario has its own namespace.
pub struct Diamond {
    pub names: [String; 4],
    pub texts: [String; 4],
}

impl Diamond {
    pub fn new(scenario: &Scenario) -> Diamond {
        let names = ["common.Money", "Tax", "Line", "Invoice"];
        let names = names.map(|name| format!("{}.{name}", scenario.name));
        let lines = json!({"type": "array", "items": "Line"});
        let texts = [
            record(&names[0], &[field("cents", "long")]),
            record(&names[1], &[field("due", names[0].as_str())]),
            record(&names[2], &[field("price", names[0].as_str())]),
            record(&names[3], &[field("tax", "Tax"), field("lines", lines)]),
        ];
        Diamond { names, texts }
    }

    pub fn write_files(&self, scenario: &Scenario) {
        let files = ["common/Money", "Tax", "Line", "Invoice"];
        files.iter().zip(&self.texts).for_each(|(file, text)| scenario.write_schema(file, text));
    }

    /// Registers each type under its own subject, with references, and returns the invoice's id.
    pub fn register(&self, scenario: &Scenario) -> u32 {
        let reference = |index: usize| (&*self.names[index], &*self.names[index], 1);
        let register = |subject: &str, index: usize, references: &[(&str, &str, u32)]| {
            scenario.registry.register_with_references(subject, &self.texts[index], references)
        };
        register(&self.names[0], 0, &[]);
        register(&self.names[1], 1, &[reference(0)]);
        register(&self.names[2], 2, &[reference(0)]);
        register(&self.subject(scenario), 3, &[reference(1), reference(2)])
    }

    pub fn subject(&self, scenario: &Scenario) -> String {
        format!("{}-{}", scenario.topic(), self.names[3])
    }

    pub fn payload() -> Value {
        json!({"tax": {"due": {"cents": 7}}, "lines": [{"price": {"cents": 100}}]})
    }

    pub fn event(key: &str) -> Event {
        order(key).with_type("Invoice").with_payload(Diamond::payload())
    }
}

/// Commits `event` and waits for its record.
#[track_caller]
pub fn publish(scenario: &Scenario, event: Event) -> Record {
    record_of(scenario, &scenario.insert(event))
}

#[track_caller]
pub fn record_of(scenario: &Scenario, id: &str) -> Record {
    wait_for("the event's record", || scenario.records().into_iter().find(|it| it.id() == id))
}

#[track_caller]
pub fn open_letters(scenario: &Scenario) -> Vec<Value> {
    let list = scenario.run(&["dlq", "list", "--json"]).success().json();
    list.as_array().unwrap().clone()
}

/// Commits `event`, waits until it is a dead letter, and returns its id and the reason.
#[track_caller]
pub fn insert_bad_event(scenario: &Scenario, event: Event) -> (String, String) {
    let id = scenario.insert(event);
    let letter = wait_for("the dead letter", || {
        open_letters(scenario).into_iter().find(|letter| letter["id"] == id)
    });
    (id, letter["reason"].as_str().unwrap().to_owned())
}

/// Asserts that there has been no dead letter, not even one that was since replayed.
#[track_caller]
pub fn assert_never_a_letter(scenario: &Scenario) {
    assert_eq!(open_letters(scenario), [] as [Value; 0]);
    assert_eq!(scenario.db.number("SELECT count(*) FROM postrider.dead_letters"), 0);
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

/// What `tail` prints for the first `count` events of the scenario's topic.
#[track_caller]
pub fn tail(scenario: &Scenario, count: usize) -> Vec<Value> {
    let (topic, count) = (scenario.topic(), count.to_string());
    let output = scenario.run(&["tail", &topic, "--from-beginning", "--json", "--count", &count]);
    output.success().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
