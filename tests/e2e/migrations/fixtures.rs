//! Helpers that compare a table with what compaction leaves of its topic.

use std::collections::{BTreeMap, HashMap};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use serde_json::{Value, json};

use crate::harness::*;
pub use crate::schemas::schema_fixtures::{assert_mentions, open_letters};
pub use crate::tables::fixtures::*;

/// Matches the tables that [`wait_for_scan`] makes.
pub const PROBES: &str = "/public\\.probe.*/";

/// Like `capturing`, with [`PROBES`] too.
pub fn migrating(tables: &[&str], sql: &str) -> Scenario {
    capturing(Scenario::new(), &[tables, &[PROBES]].concat(), sql)
}

/// Waits until the relay has scanned the catalog as it is now, and has done what that calls for.
#[track_caller]
pub fn wait_for_scan(scenario: &Scenario, relay: &Relay) {
    let probe = unique("probe");
    scenario.db.execute(&format!(
        "CREATE TABLE {probe} (id int PRIMARY KEY); INSERT INTO {probe} VALUES (1)"
    ));
    in_order(scenario, &probe, 1);
    relay.wait_for_state("streaming");
    scenario.wait_until_caught_up();
}

/// Decodes JSON or framed Avro, and fetches each schema once.
#[derive(Default)]
struct Decoder(HashMap<u32, Schema>);

impl Decoder {
    fn decode(&mut self, registry: &Registry, bytes: &[u8]) -> Value {
        let [0, a, b, c, d, datum @ ..] = bytes else {
            return serde_json::from_slice(bytes).unwrap();
        };
        let id = u32::from_be_bytes([*a, *b, *c, *d]);
        let schema =
            self.0.entry(id).or_insert_with(|| Schema::parse_str(&registry.schema(id)).unwrap());
        let reader = GenericDatumReader::builder(schema).build().unwrap();
        reader.read_value(&mut &*datum).unwrap().try_into().unwrap()
    }
}

/// The key and the row of each record that compaction would keep. It leaves out records without a
/// key.
pub fn compacted(scenario: &Scenario, table: &str) -> Vec<(Value, Value)> {
    let mut latest = BTreeMap::new();
    for Record { partition, key, value, .. } in scenario.kafka.read(&topic_of(scenario, table)) {
        latest.extend(key.map(|key| ((key, partition), value)));
    }
    let mut decoder = Decoder::default();
    let mut decode = |bytes: &[u8]| decoder.decode(&scenario.registry, bytes);
    let decoded = |((key, _), value): ((Vec<u8>, _), Option<Vec<u8>>)| {
        value.map(|value| (decode(&key), decode(&value)["after"].take()))
    };
    latest.into_iter().filter_map(decoded).collect()
}

/// How the compacted topic differs from the table. A column that a record lacks counts as null.
pub fn differences(scenario: &Scenario, table: &str) -> Vec<String> {
    let (mut records, mut differences) = (compacted(scenario, table), Vec::new());
    for row in scenario.db.column(&format!("SELECT to_json(t.*) FROM {table} t")) {
        let row: Value = row.parse().unwrap();
        let is_part = |part: &Value, whole: &Value| {
            part.as_object().unwrap().iter().all(|(name, value)| whole[name] == *value)
        };
        match records.iter().position(|(key, after)| is_part(key, &row) && is_part(&row, after)) {
            Some(at) => drop(records.swap_remove(at)),
            None => differences.push(format!("only the table has {row}")),
        }
    }
    differences.extend(records.iter().map(|(key, row)| format!("only the topic has {key}: {row}")));
    differences
}

#[track_caller]
pub fn wait_until_equal(scenario: &Scenario, table: &str) {
    poll(WAIT_TIMEOUT, || differences(scenario, table).is_empty().then_some(()));
    assert_eq!(differences(scenario, table), [""; 0], "{table}");
}

/// How many rows snapshots have published, in any format.
pub fn reads(scenario: &Scenario, table: &str) -> usize {
    let mut decoder = Decoder::default();
    let values =
        scenario.kafka.read(&topic_of(scenario, table)).into_iter().filter_map(|it| it.value);
    values.filter(|value| decoder.decode(&scenario.registry, value)["op"] == "r").count()
}

/// The records that are not a snapshot's, as `change_events` gives them.
#[track_caller]
pub fn streamed(scenario: &Scenario, table: &str) -> Value {
    scenario.wait_until_caught_up();
    let events = change_events(scenario, table, 1);
    events.as_array().unwrap().iter().filter(|it| it[1] != "r").cloned().collect()
}

pub fn status(scenario: &Scenario) -> Value {
    scenario.run(&["status", "--json"]).json()
}

/// Waits until `status` lists exactly these tables of `public` as suspended, and returns the list.
#[track_caller]
pub fn wait_for_suspended(scenario: &Scenario, tables: &[&str]) -> Value {
    let expected = json!(Vec::from_iter(tables.iter().map(|it| format!("public.{it}"))));
    wait_for(&format!("{expected} to be suspended"), || {
        let list = status(scenario)["suspended_tables"].take();
        (Value::from_iter(list.as_array()?.iter().map(|it| it["table"].clone())) == expected)
            .then_some(list)
    })
}

/// Has the relay log in as a role that owns the database and its tables, and is no superuser.
pub fn run_as_owner(scenario: &Scenario) -> (String, Database) {
    let role = scenario.postgres.create_role(Login::Scram, "owner", "REPLICATION");
    scenario.db.execute(&format!("ALTER DATABASE {} OWNER TO {role}", scenario.db.name));
    let tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'";
    for table in scenario.db.column(tables) {
        scenario.db.execute(&format!("ALTER TABLE {table} OWNER TO {role}"));
    }
    let db = scenario.db.as_user(&role, "owner");
    scenario.set("postgres.url", db.url());
    (role, db)
}
