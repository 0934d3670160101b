//! `doctor`'s checks of Kafka and the registry. Problems that need three brokers are unit-tested in
//! `inspect::doctor::topics`.

use serde_json::json;

use super::support::{Diagnosis, texts};
use crate::harness::{Acl, Kafka, ORDER_CREATED, Port, Postgres, Scenario, order};

#[test]
fn doctor_finds_each_flaw_of_the_topics() {
    let scenario = Scenario::new();
    let (kafka, topic, checkpoint) =
        (&scenario.kafka, scenario.topic(), scenario.checkpoint_topic());
    scenario.set("encoding.format", "json");
    let relay = scenario.start();
    scenario.insert_all(
        &(0..1100)
            .map(|n| order(&if n < 1000 { "hot\u{1b}".into() } else { n.to_string() }))
            .collect::<Vec<_>>(),
    );
    scenario.wait_for_records(1100);
    relay.stop();
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.has_no_error().passes(&[
        "checkpoint-topic",
        "size-limits",
        "unclean-election",
        "kafka-rights",
        "partitions",
    ]);
    diagnosis.finds("warning", "replication-factor", &topic);
    assert!(
        diagnosis.finds("warning", "min-insync-replicas", "is 1").contains("min.insync.replicas=2")
    );
    diagnosis.finds("warning", "crowded-partition", &topic);
    let text = scenario.run(&["doctor"]).success().stdout;
    assert!(text.contains("Key \"hot\\u{1b}\"") && text.contains("\n  fix: "), "{text}");

    let changes = [
        ("unclean.leader.election.enable", "true"),
        ("min.insync.replicas", "2"),
        ("max.message.bytes", "100"),
    ];
    kafka.alter_topic(&topic, &changes);
    kafka.alter_topic(
        &checkpoint,
        &[("cleanup.policy", "compact,delete"), ("segment.bytes", "1073741824")],
    );
    scenario.insert(order("a").with_aggregate_type("invoice"));
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.finds("warning", "unclean-election", &topic);
    diagnosis.finds("warning", "min-insync-replicas", "above the number of replicas");
    diagnosis.finds("warning", "size-limits", &topic);
    diagnosis.finds("warning", "checkpoint-topic", "large segments");
    assert!(
        diagnosis.finds("error", "checkpoint-topic", "deletes").contains("cleanup.policy=compact")
    );
    diagnosis.finds("error", "topics", &scenario.topic_of("invoice"));

    scenario.set("kafka.topics.create", true);
    Diagnosis::of(&scenario).passes(&["topics"]);
    assert!(!kafka.topics().contains(&scenario.topic_of("invoice")));
    scenario.set("kafka.topics.replication_factor", 3);
    Diagnosis::of(&scenario).finds("error", "topics", "cannot create it");
}

#[test]
fn doctor_finds_an_incompatible_schema_and_an_absent_registry() {
    let scenario = Scenario::new();
    let subject = format!("{}-shop.OrderCreated", scenario.topic());
    scenario.registry.register(&subject, ORDER_CREATED);
    scenario.registry.set_compatibility(&subject, "BACKWARD");
    let field = r#""fields":[{"name":"coupon","type":"string"},"#;
    scenario.write_schema("OrderCreated", ORDER_CREATED.replace(r#""fields":["#, field));
    assert!(Diagnosis::of(&scenario).finds("error", "schemas", "coupon").contains("default"));

    let closed = Port::reserve();
    scenario.set("registry.url", format!("http://{}", closed.address()));
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.finds("error", "registry-connection", "registry");
    assert_eq!(texts(&diagnosis.0["unseen"], "part"), ["registry"]);
}

#[test]
fn doctor_finds_each_right_that_kafka_withholds() {
    let kafka = Kafka::builder()
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("allow.everyone.if.no.acl.found", "true")
        .start();
    let scenario = Scenario::on(Postgres::shared(), kafka);
    scenario.run(&["setup"]).success();
    Diagnosis::of(&scenario).has_no_error().passes(&["kafka-rights"]);

    let (topic, checkpoint, hidden) =
        (scenario.topic(), scenario.checkpoint_topic(), scenario.topic_of("hidden"));
    scenario.set("bad_events", json!({"topic": hidden}));
    // A topic's first ACL ends the access that everyone had.
    for (topic, operation) in [(&topic, "Describe"), (&checkpoint, "Write"), (&hidden, "Create")] {
        scenario.kafka.allow("*", &Acl::new("topic", topic, false, operation));
    }
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.finds("error", "kafka-rights", &format!("Write on topic {topic}"));
    diagnosis.finds("warning", "kafka-rights", &format!("Read on topic {topic}"));
    diagnosis.finds("warning", "kafka-rights", &format!("DescribeConfigs on topic {topic}"));
    diagnosis.finds("error", "kafka-rights", &format!("Read on topic {checkpoint}"));
    diagnosis.finds("error", "kafka-rights", &format!("see topic {hidden}"));
}
