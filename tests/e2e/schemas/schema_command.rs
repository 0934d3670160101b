//! `schema check`, `schema register` and `schema validate`, as an application team's CI runs them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::schema_fixtures::*;
use crate::harness::*;

/// A folder whose configuration names no database and no broker.
struct Project {
    name: String,
    folder: Folder,
    registry: Arc<Registry>,
}

impl Project {
    fn new() -> Project {
        let project = Project {
            name: unique("team"),
            folder: Folder::new("project"),
            registry: Registry::shared(),
        };
        project.configure("");
        project.write("OrderCreated", ORDER_CREATED);
        project
    }

    fn configure(&self, more: &str) {
        let (url, name) = (self.registry.url(), &self.name);
        let settings = format!(
            "registry.url = '{url}'\nencoding.schemas = 'schemas'\n\
             outbox.topic = '{name}.{{aggregatetype}}'\n{more}"
        );
        self.folder.write("postrider.toml", settings);
    }

    fn write(&self, name: &str, schema: impl AsRef<[u8]>) {
        self.folder.write(&format!("schemas/{name}.avsc"), schema);
    }

    fn topic(&self) -> String {
        format!("{}.order", self.name)
    }

    fn subject(&self) -> String {
        format!("{}-shop.OrderCreated", self.topic())
    }

    fn register_versions(&self, versions: &[String], mode: &str) {
        for text in versions {
            self.registry.register(&self.subject(), text);
        }
        if self.mode() != mode {
            self.registry.set_compatibility(&self.subject(), mode);
        }
    }

    fn mode(&self) -> Value {
        let answer =
            self.registry.request("GET", &format!("/config/{}", self.subject()), &Value::Null);
        answer.json()["compatibilityLevel"].clone()
    }

    fn run(&self, arguments: &[&str]) -> Output {
        Relay::run(Relay::command(&self.folder, &["schema"]).args(arguments), "")
    }

    /// Runs a `schema` command with `--json`, and returns its exit status and report.
    fn report(&self, arguments: &[&str]) -> (i32, Value) {
        let output = self.run(&[arguments, &["--json"]].concat());
        (output.status, output.json())
    }
}

fn statuses(report: &Value) -> Vec<&str> {
    let schemas = report["schemas"].as_array().unwrap();
    schemas.iter().map(|entry| entry["status"].as_str().unwrap()).collect()
}

#[test]
fn check_finds_the_subject_and_names_the_field_and_the_fix() {
    let project = Project::new();
    project.register_versions(&[ORDER_CREATED.into()], "BACKWARD");
    assert_eq!(statuses(&project.report(&["check"]).1), ["unchanged"]);

    project.write("OrderCreated", order_schema(&[field("note", "string")]));
    let output = project.run(&["check"]);
    assert_eq!(output.status, 1);
    let expected =
        [&project.subject(), "BACKWARD", "OrderCreated.note", "fix: give it a \"default\""];
    assert_mentions(&output.stdout, &expected);

    project.write("OrderCreated", order_schema(&[optional("note")]));
    let (status, report) = project.report(&["check"]);
    assert_eq!((status, statuses(&report)), (0, vec!["compatible"]));
    assert_eq!(project.registry.versions(&project.subject()), [1]);
}

/// The registry's own answer to the same change is the oracle.
#[test]
fn check_agrees_with_the_registry_in_every_mode() {
    let with = |kind: &str| order_schema(&[field("count", kind)]);
    let counted = json!({"name": "count", "type": "int", "default": 0});
    let changes = [
        (vec![with("int")], with("long")),
        (vec![with("long")], with("int")),
        (vec![order_schema(&[]), order_schema(std::slice::from_ref(&counted))], with("int")),
        (vec![with("int"), order_schema(&[counted])], order_schema(&[])),
    ];
    let modes = [
        ("BACKWARD", [0, 1, 0, 0]),
        ("BACKWARD_TRANSITIVE", [0, 1, 1, 0]),
        ("FORWARD", [1, 0, 0, 0]),
        ("FORWARD_TRANSITIVE", [1, 0, 0, 1]),
        ("FULL", [1, 1, 0, 0]),
        ("FULL_TRANSITIVE", [1, 1, 1, 1]),
        ("NONE", [0, 0, 0, 0]),
    ];
    for (mode, expected) in modes {
        for ((history, new), expected) in changes.iter().zip(expected) {
            let project = Project::new();
            project.register_versions(history, mode);
            project.write("OrderCreated", new);
            let (status, report) = project.report(&["check"]);
            assert_eq!(status, expected, "{mode} {report}");
            if expected == 1 {
                let problem = &report["schemas"][0]["problems"][0];
                assert_eq!(
                    (&problem["field"], &problem["version"]),
                    (&json!("OrderCreated.count"), &json!(1))
                );
            }
            let path = format!("/subjects/{}/versions", project.subject());
            let answer = project.registry.request("POST", &path, &json!({"schema": new}));
            assert_eq!(answer.status, [200, 409][expected as usize], "{mode} {new}");
        }
    }
}

#[test]
fn check_names_a_field_that_breaks_inside_a_shared_type() {
    let project = Project::new();
    project.write("OrderCreated", order_schema(&[field("total", "common.Money")]));
    project.write("Money", record("common.Money", &[field("cents", "long")]));
    let (_, report) =
        project.report(&["register", "--topic", &project.topic(), "--compatibility", "full"]);
    assert_eq!(statuses(&report), ["registered"]);

    project.write("Money", record("common.Money", &[field("cents", "string")]));
    let (status, report) = project.report(&["check"]);
    let problems = report["schemas"][0]["problems"].as_array().unwrap();
    assert_eq!((status, problems.len()), (1, 1));
    assert_eq!(problems[0]["field"], "OrderCreated.total.cents");
}

#[test]
fn check_warns_of_bypassed_history_and_follows_it_under_the_topic_strategy() {
    let project = Project::new();
    let subject = format!("{}-value", project.topic());
    project.registry.register(&subject, &order_schema(&[field("note", "string")]));
    project.registry.set_compatibility(&subject, "FORWARD");
    project.write("Refund", refund_schema());
    assert_mentions(&project.run(&["check"]).success().stdout, &["warning", &subject, "bypasses"]);

    project.configure("registry.subject = 'topic'");
    let (status, report) = project.report(&["check"]);
    assert_eq!((status, statuses(&report)), (1, vec!["no-subject", "incompatible"]));
    assert_eq!(report["warnings"], json!([]));
}

#[test]
fn check_warns_of_a_unit_that_changes_unnoticed_by_avro() {
    let project = Project::new();
    project.register_versions(&[ORDER_CREATED.into()], "FULL");
    project.write("OrderCreated", ORDER_CREATED.replace("millis", "micros"));
    assert_mentions(&project.run(&["check"]).success().stdout, &["created_at", "misread"]);
}

#[test]
fn check_fails_on_every_broken_file_and_when_the_registry_cannot_be_asked() {
    let project = Project::new();
    project.write("A", "{");
    project.write("B", record("B", &[json!({"name": "n", "type": "int", "default": "none"})]));
    let (status, report) = project.report(&["check", "--topic", &project.topic()]);
    assert_eq!((status, statuses(&report)), (1, vec!["invalid", "invalid", "new"]));

    let proxy = HttpProxy::to(&project.registry.url());
    proxy.answer_with(503);
    let mut command = Relay::command(&project.folder, &["schema", "check"]);
    let output = Relay::run(command.env("POSTRIDER_REGISTRY__URL", proxy.url()), "");
    assert_eq!(output.status, 1);
    assert_mentions(&output.stderr, &["503"]);
}

#[test]
fn register_sets_each_mode_and_repeats_nothing() {
    let project = Project::new();
    project.run(&["register", "--topic", &project.topic(), "--compatibility", "NONE"]).success();
    for mode in [
        "BACKWARD",
        "BACKWARD_TRANSITIVE",
        "FORWARD",
        "FORWARD_TRANSITIVE",
        "FULL_TRANSITIVE",
        "NONE",
    ] {
        let (status, report) = project.report(&["register", "--compatibility", mode]);
        assert_eq!(
            (status, statuses(&report), project.mode()),
            (0, vec!["unchanged"], json!(mode))
        );
    }
    assert_eq!(project.registry.versions(&project.subject()), [1]);
    assert_eq!(project.run(&["register", "--compatibility", "SIDEWAYS"]).status, 2);
}

#[test]
fn register_changes_nothing_in_a_dry_run_or_unless_all_pass() {
    let project = Project::new();
    project.register_versions(&[ORDER_CREATED.into()], "BACKWARD");
    project.write("OrderCreated", order_schema(&[field("note", "string")]));
    project.write("Refund", refund_schema());
    let topic = project.topic();
    let (status, report) = project.report(&["register", "--topic", &topic]);
    assert_eq!((status, statuses(&report)), (1, vec!["incompatible", "new"]));
    let forward = ["register", "--topic", &topic, "--compatibility", "FORWARD"];
    let (status, report) = project.report(&[&forward[..], &["--dry-run"]].concat());
    assert_eq!((status, statuses(&report)), (0, vec!["compatible", "new"]));
    assert_eq!(project.mode(), "BACKWARD");
    assert_eq!(project.registry.versions(&format!("{topic}-shop.Refund")), [] as [u32; 0]);

    assert_eq!(statuses(&project.report(&forward).1), ["registered", "registered"]);
    assert_eq!(project.registry.versions(&project.subject()), [1, 2]);
}

#[test]
fn register_asks_for_an_unknown_topic_and_registers_the_selected_types_and_keys() {
    let project = Project::new();
    project.write("Refund", refund_schema());
    let output = project.run(&["register"]);
    assert_eq!(output.status, 1);
    assert_mentions(&output.stdout, &["--topic"]);

    project.configure("encoding.key_format = 'avro'");
    let topic = project.topic();
    project.run(&["register", "--topic", &topic, "--type", "Refund"]).success();
    let mut subjects = project.registry.subjects();
    subjects.retain(|subject| subject.starts_with(&topic));
    subjects.sort();
    assert_eq!(subjects, [format!("{topic}-key"), format!("{topic}-shop.Refund")]);
    assert_eq!(statuses(&project.report(&["check", "--type", "Refund"]).1), ["unchanged"; 2]);
}

#[test]
fn validate_needs_no_server_and_names_the_path() {
    let folder = Folder::new("project");
    folder.write("postrider.toml", "encoding.schemas = 'schemas'");
    folder.write("schemas/order.avsc", ORDER_CREATED);
    let validate = |arguments: &[&str], input: &str| {
        Relay::run(Relay::command(&folder, &["schema", "validate"]).args(arguments), input)
    };
    folder.write("sample.json", format!("\u{FEFF}{}\r\n", order("k").payload.unwrap()));
    assert_mentions(&validate(&["sample.json"], "").success().stdout, &["fits shop.OrderCreated"]);

    let output = validate(&["-", "--json"], &order("k").invalid().payload.unwrap());
    assert_eq!((output.status, &output.json()["valid"]), (1, &json!(false)));
    assert_mentions(output.json()["reason"].as_str().unwrap(), &["$.amount_cents", "long"]);

    folder.write("schemas/refund.avsc", refund_schema());
    folder.write("Refund.json", r#"{"cents": 1}"#);
    validate(&["Refund.json"], "").success();
    validate(&["sample.json", "--type", "OrderCreated"], "").success();
    for (arguments, hint) in [
        (&["sample.json"][..], "--type"),
        (&["sample.json", "--type", "OrderCraeted"], "nearest is OrderCreated"),
        (&["absent.json"], "absent.json"),
    ] {
        let output = validate(arguments, "");
        assert_eq!(output.status, 2);
        assert_mentions(&output.stderr, &[hint]);
    }
}
