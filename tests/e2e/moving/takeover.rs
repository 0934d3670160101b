//! The relay takes a slot over from real Debezium under load, and gives it back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::applications::markdown::blocks;
use crate::harness::{
    Connector, Database, Delivery, Folder, Kafka, Ledger, Load, OUTBOX_TABLE, Output, Postgres,
    Process, Record, Relay, WAIT_TIMEOUT, Worker, Writers, insert_sql, order, poll, shell,
    wait_for, wait_until,
};

const OUTBOX_AND_TABLES: &str = "
    table.include.list=public.outbox,public.turns,public.stock
    snapshot.mode=initial
    key.converter=org.apache.kafka.connect.storage.StringConverter
    predicates=isOutbox
    predicates.isOutbox.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
    predicates.isOutbox.pattern={name}.public.outbox
    transforms=outbox
    transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
    transforms.outbox.predicate=isOutbox
    transforms.outbox.route.topic.replacement={name}.${routedByValue}";

/// The writers update `turns`, and a trigger then inserts one row into `stock` and may delete
/// another. No row is written twice, so a later change cannot hide a lost one.
const STOCK: &str = "
    CREATE TABLE turns (key text PRIMARY KEY, turn bigint NOT NULL DEFAULT 0);
    CREATE TABLE stock (key text PRIMARY KEY, turn bigint);
    INSERT INTO stock VALUES ('there before', 0);
    CREATE FUNCTION restock() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO stock VALUES (NEW.key || '/' || NEW.turn, NEW.turn);
        DELETE FROM stock WHERE key = NEW.key || '/' || (NEW.turn - 3) AND turn % 2 = 0;
        RETURN NULL;
    END $$;
    CREATE TRIGGER restock AFTER UPDATE ON turns FOR EACH ROW EXECUTE FUNCTION restock()";

const TABLES: [&str; 2] = ["turns", "stock"];

fn load(seed: u64) -> Load {
    Load { rate: 150, ..Load::seeded(seed) }
}

struct Migration {
    postgres: Arc<Postgres>,
    kafka: Arc<Kafka>,
    db: Database,
    connector: Connector,
    folder: Folder,
    /// The id of the outbox row that Debezium's snapshot publishes.
    first_event: String,
}

impl Migration {
    fn new(more_options: &str) -> Self {
        let (postgres, kafka) = (Postgres::shared(), Kafka::shared());
        let db = postgres.create_database();
        let first = order("there before");
        db.execute(&format!(
            "{OUTBOX_TABLE}; {STOCK}; {}",
            insert_sql(std::slice::from_ref(&first))
        ));
        let connector =
            Connector::new(&postgres, &db, &format!("{OUTBOX_AND_TABLES}\n{more_options}"));
        let folder = Folder::new("move");
        connector.import_into(&folder);
        Migration { postgres, kafka, db, connector, folder, first_event: first.id }
    }

    fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.connector.name)
    }

    fn spawn_relay(&self) -> Relay {
        Relay::spawn(&mut self.connector.relay_command(&self.folder, &["run"]))
    }

    fn run(&self, arguments: &[&str]) -> Output {
        Relay::run(&self.connector.relay_command(&self.folder, arguments), "")
    }

    /// Waits until the slot's reader, Debezium or the relay, has advanced it past 100 more events.
    fn wait_for_slot_progress(&self, writers: &Writers) {
        writers.wait_for_more(100);
        let target = Some(self.db.current_lsn());
        wait_until("the slot to move", || self.db.slot_position(&self.connector.name) >= target);
    }

    /// Waits until nobody reads the slot, and then until 100 more events are committed.
    fn wait_for_backlog(&self, writers: &Writers) {
        let is_active = || self.db.slot_value(&self.connector.name, "active");
        wait_until("the slot to be free", || is_active().as_deref() == Some("f"));
        writers.wait_for_more(100);
    }

    fn verify(&self, mut ledger: Ledger, tables: &[&str]) {
        ledger.expect(&self.first_event, Some("there before"));
        let topic = self.topic("order");
        let result = ledger.check_topic(&self.kafka, &topic, Delivery::AtLeastOnce, || false);
        let result = result.assert_clean();
        println!("{result}");
        assert!(!result.duplicated.contains(&self.first_event), "an old event was sent again");
        for &table in tables {
            let rows = self.db.rows(&format!("SELECT key, turn FROM {table}")).into_iter();
            let rows: BTreeMap<_, _> =
                rows.map(|row| (row[0].clone().unwrap(), row[1].clone().unwrap())).collect();
            let read = || self.kafka.read(&self.topic(&format!("public.{table}")));
            poll(WAIT_TIMEOUT, || (fold(&read()) == rows).then_some(()));
            let records = read();
            assert_eq!(fold(&records), rows, "{table}, folded");
            let is_snapshot = |it: &&Record| it.value.is_some() && it.value_json()["op"] == "r";
            let snapshotted = records.iter().filter(is_snapshot).count();
            assert_eq!(snapshotted, usize::from(table == "stock"), "snapshot rows of {table}");
        }
        let by_debezium = |it: &Record| it.header("__debezium.context.connectorName").is_some();
        let records = self.kafka.read(&topic);
        assert!(records.iter().any(by_debezium) && !records.iter().all(by_debezium));
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        self.postgres.drop_database_if_shared(&self.db);
    }
}

/// Applies the records in order, and returns the rows that a consumer ends up with. Asserts that
/// each key stays in one partition.
fn fold(records: &[Record]) -> BTreeMap<String, String> {
    let (mut partitions, mut latest) = (HashMap::new(), HashMap::new());
    for record in records {
        let partition = *partitions.entry(&record.key).or_insert(record.partition);
        assert_eq!(record.partition, partition, "the partition of {:?}", record.key_text());
        let row =
            record.value.as_ref().map_or(Value::Null, |_| record.value_json()["after"].take());
        latest.insert(&record.key, row);
    }
    let rows = latest.values().filter(|row| !row.is_null());
    rows.map(|row| (row["key"].as_str().unwrap().into(), row["turn"].to_string())).collect()
}

#[test]
fn takeover_from_a_killed_debezium_on_all_tables_loses_nothing() {
    let folder = Folder::new("connect");
    let worker = Worker::small(&folder);
    let migrations = [r"public\..*", "public.outbox"].map(|tables| {
        Migration::new(&format!(
            "publication.autocreate.mode=all_tables\ntable.include.list={tables}"
        ))
    });
    migrations.iter().for_each(|migration| migration.connector.start(&worker));
    let writers = migrations.each_ref().map(|migration| Writers::start(&migration.db, load(81)));
    migrations
        .iter()
        .zip(&writers)
        .for_each(|(migration, writers)| migration.wait_for_slot_progress(writers));
    worker.process.kill();

    for ((migration, writers), tables) in migrations.iter().zip(writers).zip([&TABLES[..], &[]]) {
        migration.wait_for_backlog(&writers);
        let relay = migration.spawn_relay();
        relay.wait_for_state("streaming");
        migration.wait_for_slot_progress(&writers);
        migration.verify(writers.finish(), tables);
        relay.stop();
    }
}

#[test]
fn the_guides_takeover_and_its_way_back_lose_nothing() {
    let guide = include_str!("../../../docs/guides/leaving-debezium.md");
    let [import, check, run, stop, go_back] = blocks(guide, ["sh"; 5]);
    let folder = Folder::new("connect");
    let worker = &Worker::small(&folder);
    let migration = Migration::new("");
    let path = format!("/connectors/{}", migration.connector.name);
    migration.connector.start(worker);
    let writers = Writers::start(&migration.db, load(82));
    migration.wait_for_slot_progress(&writers);

    let password = &migration.connector.options["database.password"];
    let typed = |script: &str| {
        let script =
            (script.replace("/connectors/shop", &path).replace("=...", &format!("='{password}'")))
                .replace(
                    "connect-distributed.properties",
                    folder.join("worker.properties").to_str().unwrap(),
                );
        let mut command = shell(&migration.folder, &script);
        command.env("CONNECT", worker.url("")).env("POSTRIDER_POSTGRES__PASSWORD", password);
        command
    };
    println!("{}", Process::run(&typed(&format!("{import}{check}"))).success().stdout);
    let relay = Relay::spawn(&mut typed(&format!("exec {}", run.trim())));
    relay.wait_for_state("standby");
    migration.wait_for_slot_progress(&writers);
    Process::run(&typed(stop)).success();
    worker.wait_until_stopped(&migration.connector.name);
    relay.wait_for_state("streaming");
    assert_eq!(migration.run(&["status", "--json"]).json()["state"], "streaming");
    migration.wait_for_slot_progress(&writers);
    // Advance the slot's `restart_lsn` past Debezium's stored offset, so that it cannot resume.
    let passed = migration.db.current_lsn();
    wait_until("the slot to let go of old WAL", || {
        migration.db.execute("CHECKPOINT");
        let restart = migration.db.slot_value(&migration.connector.name, "restart_lsn - '0/0'");
        restart.unwrap().parse::<u64>().unwrap() > passed
    });

    relay.stop();
    migration.wait_for_backlog(&writers);
    worker.call("PUT", &format!("{path}/resume"), "");
    let failure = wait_for("Debezium to fail", || worker.failure(&migration.connector.name));
    assert!(failure.contains("no longer available"), "{failure}");

    worker.stop(&migration.connector.name);
    Process::run(&typed(go_back)).success();
    migration.connector.wait_until_streaming(worker);
    migration.wait_for_slot_progress(&writers);
    migration.verify(writers.finish(), &TABLES);
    worker.remove(&migration.connector.name);
}
