//! Helpers that set up captured tables and read their topics as a consumer would.

use std::collections::BTreeMap;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// Runs `sql`, and has the relay publish `tables` as JSON, with no outbox.
pub fn capturing(scenario: Scenario, tables: &[&str], sql: &str) -> Scenario {
    scenario.db.execute(&format!("DROP TABLE outbox; {sql}"));
    scenario.unset("outbox").unset("encoding");
    add_tables(&scenario, tables);
    scenario
}

pub fn add_tables(scenario: &Scenario, tables: &[&str]) {
    scenario.set("tables.include", json!(tables)).set("tables.format", "json");
    scenario.set("kafka.topics.create", true).set("kafka.topics.partitions", 3);
}

pub fn topic_of(scenario: &Scenario, table: &str) -> String {
    format!("{}.public.{table}", scenario.name)
}

pub fn publication_of(scenario: &Scenario) -> String {
    format!("tables_{}", scenario.slot())
}

/// Waits for `count` records, and returns all of the table's records, ordered by position.
#[track_caller]
pub fn in_order(scenario: &Scenario, table: &str, count: usize) -> Vec<Record> {
    let topic = topic_of(scenario, table);
    wait_until("the table's topic", || scenario.kafka.topics().contains(&topic));
    let mut records = scenario.kafka.wait_for_records(&topic, count);
    records.sort_by(|a, b| a.header("postrider.position").cmp(&b.header("postrider.position")));
    records
}

/// Like `in_order`, with each record as `[key, op, before, after]`, or `[key]` for a tombstone.
#[track_caller]
pub fn change_events(scenario: &Scenario, table: &str, count: usize) -> Value {
    let as_event = |record: &Record| {
        let key = record.key_text().map_or(Value::Null, |key| key.parse().unwrap());
        match record.value.as_ref().map(|_| record.value_json()) {
            Some(value) => json!([key, value["op"], value["before"], value["after"]]),
            None => json!([key]),
        }
    };
    in_order(scenario, table, count).iter().map(as_event).collect()
}

/// The rows that a consumer has after applying each of a topic's records in order.
#[derive(Default)]
pub struct Fold {
    /// The rows by `id`. `None` is a deleted row.
    rows: BTreeMap<i64, Option<Value>>,
    pub reads: usize,
    /// The records that do not follow from their key's previous record, as after a duplicate.
    pub out_of_sequence: Vec<String>,
}

impl Fold {
    #[track_caller]
    pub fn of(scenario: &Scenario, table: &str) -> Fold {
        let mut fold = Fold::default();
        scenario
            .kafka
            .read(&topic_of(scenario, table))
            .iter()
            .for_each(|record| fold.apply(record));
        fold
    }

    fn apply(&mut self, record: &Record) {
        let id = record.key_text().unwrap().parse::<Value>().unwrap()["id"].as_i64().unwrap();
        let known = self.rows.remove(&id);
        let value = record.value.as_ref().map_or(Value::Null, |_| record.value_json());
        let mut row = Some(value["after"].clone()).filter(Value::is_object);
        if let Some((row, Some(earlier))) = row.as_mut().zip(known.as_ref()) {
            for (name, cell) in row.as_object_mut().unwrap() {
                if *cell == UNAVAILABLE {
                    *cell = earlier[name].clone();
                }
            }
        }
        let version = |row: &Option<Value>| row.as_ref().and_then(|row| row["version"].as_i64());
        let follows = match (value["op"].as_str(), &known) {
            (_, None) => true,
            (Some("r"), Some(known)) => known.is_some() && version(known) == version(&row),
            (Some("u"), Some(known)) => version(known).map(|it| it + 1) == version(&row),
            (Some("d"), Some(known)) => known.is_some(),
            (_, Some(known)) => known.is_none(),
        };
        if !follows {
            let (before, after) = (known.as_ref().map(version), version(&row));
            self.out_of_sequence.push(format!("{} of {id}: {before:?} to {after:?}", value["op"]));
        }
        self.reads += usize::from(value["op"] == "r");
        self.rows.insert(id, row);
    }

    #[track_caller]
    pub fn assert_equals(&self, db: &Database, table: &str) {
        let rows = db.column(&format!("SELECT to_json(t) FROM {table} t ORDER BY id"));
        let mut folded = self.rows.values().flatten();
        for row in &rows {
            assert_eq!(
                folded.next(),
                Some(&row.parse::<Value>().unwrap()),
                "the topic, and the table"
            );
        }
        assert_eq!(folded.next(), None, "a row that the table lacks");
        assert!(!rows.is_empty());
    }
}

/// Runs `sql` in a loop while `work` runs.
pub fn while_repeating<T>(db: &Database, sql: &str, work: impl FnOnce() -> T) -> T {
    let (running, watched) = std::sync::mpsc::channel::<()>();
    let mut client = db.connect();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while watched.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                client.batch_execute(sql).unwrap();
            }
        });
        let _running = running;
        work()
    })
}

/// Has the relay use a `FOR ALL TABLES` publication, such as Debezium leaves behind.
pub fn adopt_publication_of_all_tables(scenario: &Scenario) {
    scenario.db.execute("CREATE PUBLICATION everything FOR ALL TABLES");
    scenario.set("tables.publication", "everything");
}

/// Waits until applying the topic's records leaves exactly the rows with these ids.
#[track_caller]
pub fn wait_for_ids(scenario: &Scenario, table: &str, ids: &[i64]) {
    let found = || {
        let rows = Fold::of(scenario, table).rows.into_iter();
        Vec::from_iter(rows.filter_map(|(id, row)| row.map(|_| id)))
    };
    poll(WAIT_TIMEOUT, || (found() == ids).then_some(()));
    assert_eq!(found(), ids, "the rows in the topic of {table}");
}

/// Asks the relay to remove a key of `items`, as `audit --repair` does.
pub fn ask_for_removal(scenario: &Scenario, key: &Value) {
    let request = json!({"postrider.removal.1": {"key": key, "is_tombstone": false}});
    scenario.db.execute(&format!(
        "INSERT INTO postrider.resends (relay, outbox, columns, binary_payload)
         VALUES ('{}', 'public.items', '{request}', false)",
        scenario.name
    ));
}
