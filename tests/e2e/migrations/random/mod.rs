//! Seeded runs of random migrations, writes, stops and restarts.

mod statements;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::statements::Table;
use super::fixtures::*;
use crate::harness::*;

const TABLES: [&str; 3] = ["plain", "whole", "parted"];
const STEPS: usize = 150;

struct Run {
    scenario: Scenario,
    role: String,
    relay: Option<Relay>,
    outbox: Reader,
    random: Rng,
    /// How many migrations of each kind PostgreSQL has accepted.
    migrations: BTreeMap<&'static str, usize>,
}

impl Run {
    /// The seed's lowest bits choose the format and the delivery mode.
    fn start(seed: u64) -> Run {
        let scenario = Scenario::new();
        let columns = "(id int PRIMARY KEY, a int, b text, c mood)";
        scenario.db.execute(&format!(
            "CREATE TYPE mood AS ENUM ('1', '2'); CREATE TABLE plain {columns};
             CREATE TABLE whole {columns}; ALTER TABLE whole REPLICA IDENTITY FULL;
             CREATE TABLE parted {columns} PARTITION BY RANGE (id);
             CREATE TABLE parted_0 PARTITION OF parted FOR VALUES FROM (0) TO (10);
             CREATE TABLE parted_1 PARTITION OF parted FOR VALUES FROM (10) TO (20)"
        ));
        for table in TABLES {
            scenario.db.execute(&format!(
                "INSERT INTO {table} SELECT n, 39 - n, n, '1' FROM generate_series(0, 18, 3) n"
            ));
        }
        add_tables(&scenario, &TABLES);
        scenario.set("tables.on_trouble", "suspend").set("tables.stale_keys", "remove");
        scenario.set("tables.format", ["json", "avro"][seed as usize % 2]);
        scenario.set("delivery", ["at-least-once", "exactly-once"][seed as usize / 2 % 2]);
        Run {
            role: run_as_owner(&scenario).0,
            relay: Some(scenario.start()),
            outbox: scenario.kafka.reader(&scenario.topic(), Isolation::Committed),
            scenario,
            random: Rng::with_seed(seed),
            migrations: BTreeMap::new(),
        }
    }

    fn step(&mut self) {
        let random = &mut self.random;
        let table = Table::read(&self.scenario.db, random.choice(TABLES).unwrap());
        match random.u8(..100) {
            ..40 => {
                let sql = String::from_iter((0..random.u8(1..4)).map(|_| table.write(random)));
                self.execute(&sql);
            }
            40..88 => {
                let (kind, migration) = table.migration(random, &self.role);
                let mut write =
                    || if random.u8(..4) == 0 { table.write(random) } else { String::new() };
                let sql = format!("{} {migration} {}", write(), write());
                *self.migrations.entry(kind).or_default() += usize::from(self.execute(&sql));
            }
            88..91 => {
                println!("-- the relay stops");
                let is_killed = random.bool();
                if let Some(relay) = self.relay.take() {
                    if is_killed {
                        relay.kill()
                    } else {
                        relay.stop()
                    }
                    println!("{}", relay.log());
                }
            }
            _ => self.assert_outbox_flows(),
        }
    }

    /// Returns whether PostgreSQL accepted the statements, which are one transaction.
    fn execute(&self, sql: &str) -> bool {
        self.scenario.db.try_rows(sql).inspect(|_| println!("{}", sql.trim())).is_ok()
    }

    /// Starts the relay unless it runs.
    fn assert_outbox_flows(&mut self) {
        println!("-- the relay catches up");
        let relay = self.relay.get_or_insert_with(|| self.scenario.spawn());
        let id = self.scenario.insert(order("key"));
        while self.outbox.next_within(WAIT_TIMEOUT).expect("the outbox has stalled").id() != id {}
        assert!(!relay.log().contains("blocked: "));
    }

    /// Whether the catalog bears out this reason for a suspension or for a snapshot's wait.
    fn is_true(&self, table: &str, reason: &str) -> bool {
        let members = format!(
            "pg_class c WHERE (oid = '{table}'::regclass OR oid IN (SELECT relid FROM pg_partition_tree('{table}')))"
        );
        let is_true = |part: &str| {
            let condition = if part.contains("has no replica identity") {
                let has_key =
                    "EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)";
                format!(
                    "EXISTS (SELECT FROM {members} AND (relreplident = 'n' OR relreplident = 'd' AND NOT {has_key}))"
                )
            } else if part.contains("has another replica identity") {
                format!("(SELECT count(DISTINCT relreplident) > 1 FROM {members})")
            } else if part.contains("may not read") {
                format!("NOT has_table_privilege('{}', '{table}', 'SELECT')", self.role)
            } else {
                "false".into()
            };
            self.scenario.db.is_true(&format!("SELECT {condition}"))
        };
        reason.split("; ").all(is_true)
    }

    /// Why the table's topic need not equal it.
    fn has_excuse(&self, table: &str) -> bool {
        let (status, name) = (status(&self.scenario), format!("public.{table}"));
        let mut suspended = status["suspended_tables"].as_array().into_iter().flatten();
        if let Some(suspended) = suspended.find(|it| it["table"] == name) {
            return self.is_true(table, suspended["reason"].as_str().unwrap());
        }
        // A table without a key cannot be compacted, and one that cannot be read cannot be repaired.
        let has_work =
            ["snapshots", "stale_keys"].iter().any(|list| status[list].to_string().contains(&name));
        let has_key = format!(
            "SELECT true FROM pg_index WHERE indrelid = '{table}'::regclass AND indisprimary"
        );
        !self.scenario.db.is_true(&has_key) || has_work && self.is_true(table, "may not read")
    }

    /// Gives the table a key, an identity and rights, with as little change as that takes.
    fn fix(&self, table: &str) {
        let (db, role) = (&self.scenario.db, &self.role);
        let mut sql = format!("GRANT SELECT ON {table} TO {role};");
        let members =
            format!("SELECT '{table}' UNION SELECT relid::text FROM pg_partition_tree('{table}')");
        let set_identity = |identity: &str| {
            String::from_iter(
                db.column(&members)
                    .iter()
                    .map(|it| format!("ALTER TABLE {it} REPLICA IDENTITY {identity};")),
            )
        };
        if !db.is_true(&format!(
            "SELECT true FROM pg_index WHERE indrelid = '{table}'::regclass AND indisprimary"
        )) {
            let partition_key = db.text(&format!(
                "SELECT substring(pg_get_partkeydef('{table}'::regclass) FROM '\\((.*)\\)')"
            ));
            let key = Vec::from_iter(partition_key.into_iter().chain(["serial".into()])).join(", ");
            // Detached and attached again, a partition keeps a primary key of its own.
            let own_keys = format!(
                "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname)
                 FROM pg_constraint WHERE contype = 'p' AND conrelid::regclass::text IN ({members})"
            );
            sql += &db.column(&own_keys).concat();
            sql += &format!(
                "ALTER TABLE {table} ADD serial serial; ALTER TABLE {table} ADD PRIMARY KEY ({key});"
            );
        }
        sql += &set_identity("DEFAULT");
        println!("{sql}");
        db.execute(&sql);
    }

    fn check(&mut self) {
        self.assert_outbox_flows();
        let scenario = &self.scenario;
        for table in TABLES {
            let is_settled = || differences(scenario, table).is_empty() || self.has_excuse(table);
            let is_settled = poll(WAIT_TIMEOUT, || is_settled().then_some(())).is_some();
            assert!(
                is_settled,
                "{table}: {:#?}\n{:#}",
                differences(scenario, table),
                status(scenario)
            );
        }
        TABLES.iter().for_each(|table| self.fix(table));
        wait_for_suspended(scenario, &[]);
        TABLES.iter().for_each(|table| wait_until_equal(scenario, table));
        // A row under a former key would now stay behind.
        TABLES.iter().for_each(|table| scenario.db.execute(&format!("DELETE FROM {table}")));
        TABLES.iter().for_each(|table| wait_until_equal(scenario, table));
        assert_eq!(open_letters(scenario).len(), 0);
    }
}

/// Runs `first`, and every second seed after it for as long as `POSTRIDER_DEV_DURATION` says.
fn run_from(first: u64) {
    let chosen = env::var("POSTRIDER_DEV_SEED").map_or(0, |it| it.parse().unwrap());
    let duration =
        env::var("POSTRIDER_DEV_DURATION").map(|it| humantime::parse_duration(&it).unwrap());
    let end = Instant::now() + duration.unwrap_or(Duration::ZERO);
    for seed in (chosen + first..).step_by(2) {
        println!("-- seed {seed}");
        let mut run = Run::start(seed);
        (0..STEPS).for_each(|_| run.step());
        run.check();
        println!("-- seed {seed} passed, with {:?}", run.migrations);
        assert!(run.migrations.values().sum::<usize>() > 15);
        if Instant::now() >= end {
            break;
        }
    }
}

#[test]
fn after_the_migrations_of_one_seed_each_topic_equals_its_table() {
    run_from(0);
}

#[test]
fn after_the_migrations_of_the_next_seed_each_topic_equals_its_table() {
    run_from(1);
}
