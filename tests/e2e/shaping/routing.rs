//! Rules that choose a table's topic.

use serde_json::json;

use super::{pairs, shaped};
use crate::harness::*;

const SHARDS: &str = "
    CREATE TABLE orders_1 (id int PRIMARY KEY); CREATE TABLE orders_2 (LIKE orders_1 INCLUDING ALL);
    INSERT INTO orders_1 VALUES (1);";

#[test]
fn tables_that_share_a_topic_have_keys_that_tell_them_apart() {
    let scenario = shaped(&["/public\\.orders_.*/"], SHARDS, json!([]));
    let topic = scenario.topic_of("orders");
    let rule = json!({"match": ["/public\\.orders_\\d+/"], "topic": topic, "record": "row"});
    let _relay = scenario.set("tables.rules", json!([rule])).start();
    scenario.db.execute("INSERT INTO orders_2 VALUES (1), (2); DELETE FROM orders_1");
    let key = |id, table| json!({"id": id, "__table": format!("{}.public.{table}", scenario.name)});
    assert_eq!(
        pairs(&scenario, &topic, 4),
        json!([
            [key(1, "orders_1"), {"id": 1}],
            [key(1, "orders_2"), {"id": 1}],
            [key(2, "orders_2"), {"id": 2}],
            [key(1, "orders_1"), null],
        ])
    );
    scenario.run(&["audit"]).success();

    scenario
        .db
        .execute("CREATE TABLE orders_3 (id int PRIMARY KEY); INSERT INTO orders_3 VALUES (1)");
    assert_eq!(pairs(&scenario, &topic, 5)[4][0], key(1, "orders_3"));
    scenario.run(&["resend", "--table", "orders_2", "--yes"]).success();
    assert_eq!(pairs(&scenario, &topic, 7)[6], json!([key(2, "orders_2"), {"id": 2}]));
}

#[test]
fn placeholders_name_a_topic_in_avro_and_unique_keys_stay_as_they_are() {
    let scenario = shaped(&["orders_1", "orders_2"], SHARDS, json!([]));
    let template = scenario.topic_of("{database}.{schema}");
    let rule = json!({"match": ["orders_1", "orders_2"], "topic": template, "unique_keys": true});
    let _relay = scenario.set("tables.rules", json!([rule])).set("tables.format", "avro").start();
    scenario.db.execute("INSERT INTO orders_2 VALUES (2)");
    let topic = scenario.topic_of(&format!("{}.public", scenario.db.name));
    wait_until("the topic", || scenario.kafka.topics().contains(&topic));
    let records = scenario.kafka.wait_for_records(&topic, 2);
    let mut seen = Vec::from_iter(records.iter().map(|record| {
        let key = scenario.registry.decode(record.key.as_ref().unwrap());
        json!([key, scenario.decode(record)["source"]["table"]]).to_string()
    }));
    seen.sort();
    assert_eq!(seen, [r#"[{"id":1},"orders_1"]"#, r#"[{"id":2},"orders_2"]"#]);
    assert_eq!(records[0].schema_id(), records[1].schema_id());
    scenario.run(&["audit"]).success();
}
