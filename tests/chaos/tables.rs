//! The captured tables and their writers.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use postgres::Client;
use postgres::error::SqlState;
use serde_json::{Value, json};

use crate::harness::{Compacted, Database, Scenario, WAIT_TIMEOUT, wait_for};

const WRITERS: usize = 2;
/// Limits the writers to about 80 statements a second in total.
const PAUSE_PER_STATEMENT: Duration = Duration::from_millis(25);
/// Each transaction holds this advisory lock in shared mode. An exclusive lock pauses all writers.
const WRITERS_LOCK: i64 = 1;

pub struct Table {
    pub name: &'static str,
    key: &'static [&'static str],
    /// Ids are below this. About two thirds of them have a row.
    ids: u32,
    has_full_identity: bool,
    has_toast_values: bool,
}

pub static TABLES: [Table; 3] = [
    // Large enough for a snapshot of several chunks.
    Table {
        name: "accounts",
        key: &["id"],
        ids: 4500,
        has_full_identity: false,
        has_toast_values: false,
    },
    Table {
        name: "documents",
        key: &["id"],
        ids: 450,
        has_full_identity: false,
        has_toast_values: true,
    },
    Table {
        name: "contracts",
        key: &["region", "id"],
        ids: 450,
        has_full_identity: true,
        has_toast_values: true,
    },
];

impl Table {
    pub fn topic(&self, scenario: &Scenario) -> String {
        format!("{}.public.{}", scenario.name, self.name)
    }

    pub fn compacted(&self) -> Compacted {
        Compacted::keyed_by(self.key).allowing_placeholders(!self.has_full_identity)
    }

    #[track_caller]
    pub fn rows(&self, db: &Database) -> Vec<Value> {
        let rows = db.column(&format!("SELECT to_json(t) FROM {} t", self.name));
        rows.iter().map(|row| row.parse().unwrap()).collect()
    }

    fn create_sql(&self) -> String {
        let Table { name, ids, .. } = self;
        let identity = if self.has_full_identity { "FULL" } else { "DEFAULT" };
        // External storage is not compressed, so a long body is always a TOAST value.
        format!(
            "CREATE TABLE {name} (
                 region text, id int, version int NOT NULL, body_id bigint NOT NULL, body text,
                 PRIMARY KEY ({}));
             ALTER TABLE {name} ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY {identity};
             INSERT INTO {name} SELECT {}, n, 1, n, {}
             FROM generate_series(0, {ids} - 1) n WHERE n % 3 > 0",
            self.key.join(", "),
            region_sql("n"),
            self.body_sql("n")
        )
    }

    /// SQL for a `body` value. In a table with TOAST values, one in four has 3 to 13 kB, and one in
    /// 200 has 160 kB.
    fn body_sql(&self, body_id: &str) -> String {
        let repeats = match self.has_toast_values {
            true => format!(
                "CASE WHEN {body_id} % 200 = 0 THEN 5000
                      WHEN {body_id} % 4 = 0 THEN 100 + {body_id} % 300 ELSE 1 END"
            ),
            false => "1".into(),
        };
        format!("repeat(md5({body_id}::text), ({repeats})::int)")
    }

    /// Picks low ids often and high ones seldom. A wrong record is detected only if its row changed
    /// during a fault, and does not change again before the next comparison.
    fn random_id(&self, rng: &mut Rng) -> String {
        ((rng.f64().powi(3) * f64::from(self.ids)) as u32).to_string()
    }

    fn random_statement(&self, rng: &mut Rng) -> String {
        let (name, id) = (self.name, self.random_id(rng));
        let is_at = |id: &str| format!("region = {} AND id = {id}", region_sql(id));
        let (region, row) = (region_sql(&id), is_at(&id));
        let body_id = rng.u64(1 << 32..1 << 53).to_string();
        let body = self.body_sql(&body_id);
        let update = format!("UPDATE {name} SET version = version + 1");
        match rng.u8(..100) {
            0..30 => format!(
                "INSERT INTO {name} VALUES ({region}, {id}, 1, {body_id}, {body})
                 ON CONFLICT DO NOTHING;"
            ),
            30..60 => format!("{update} WHERE {row};"),
            60..70 => format!("{update}, body_id = {body_id}, body = {body} WHERE {row};"),
            70..85 => format!("DELETE FROM {name} WHERE {row};"),
            _ => {
                let new = self.random_id(rng);
                format!(
                    "{update}, region = {}, id = {new}
                     WHERE {row} AND NOT EXISTS (SELECT FROM {name} WHERE {});",
                    region_sql(&new),
                    is_at(&new)
                )
            }
        }
    }
}

fn region_sql(id: &str) -> String {
    format!("'region-' || {id} % 7")
}

/// Creates and fills the tables, creates their topics, and configures the relay to capture them.
pub fn create(scenario: &Scenario) {
    for table in &TABLES {
        scenario.db.execute(&table.create_sql());
        scenario.kafka.create_topic(&table.topic(scenario), 2);
    }
    scenario.set("tables.include", json!(TABLES.each_ref().map(|table| table.name)));
}

/// Threads that change the tables until this is dropped, and reconnect after PostgreSQL's crashes
/// and failovers. They need no ledger, because the tables show what was committed.
pub struct TableWriters {
    db: Arc<Database>,
    threads: Vec<thread::JoinHandle<()>>,
}

impl TableWriters {
    pub fn start(db: &Database, seed: u64) -> Self {
        let (db, mut seeds) = (Arc::new(db.clone()), Rng::with_seed(seed));
        let spawn = |_| {
            let (db, mut rng) = (Arc::downgrade(&db), seeds.fork());
            thread::spawn(move || {
                let mut client = None;
                while let Some(db) = db.upgrade().map(|db| Database::clone(&db)) {
                    let (sql, statements) = random_transaction(&mut rng);
                    client = (client.or_else(|| db.try_connect().ok()))
                        .and_then(|client| transact(client, &sql));
                    thread::sleep(PAUSE_PER_STATEMENT * statements);
                }
            })
        };
        let threads = (0..WRITERS).map(spawn).collect();
        Self { db, threads }
    }

    /// Pauses the writers until the returned connection is dropped. Waits for their open
    /// transactions first, including those with an in-doubt commit.
    pub fn pause(&self) -> Client {
        assert!(!self.threads.iter().any(|it| it.is_finished()), "a table's writer has failed");
        let sql = format!(
            "SET lock_timeout = {}; SELECT pg_advisory_lock({WRITERS_LOCK})",
            WAIT_TIMEOUT.as_millis()
        );
        wait_for("the tables' writers to pause", || {
            let mut client = self.db.try_connect().ok()?;
            client.batch_execute(&sql).ok().map(|()| client)
        })
    }
}

/// Returns a transaction's SQL and its number of statements. One in ten is rolled back.
fn random_transaction(rng: &mut Rng) -> (String, u32) {
    let statements = rng.u32(1..=12);
    let mut sql = format!("BEGIN; SELECT pg_advisory_xact_lock_shared({WRITERS_LOCK});");
    for _ in 0..statements {
        let statement = TABLES[rng.usize(..TABLES.len())].random_statement(rng);
        sql += &match rng.u8(..20) {
            0 => format!("SAVEPOINT undone; {statement} ROLLBACK TO undone;"),
            _ => statement,
        };
    }
    (sql + if rng.u8(..10) > 0 { "COMMIT" } else { "ROLLBACK" }, statements)
}

/// Runs a transaction, and returns the connection unless it failed.
fn transact(mut client: Client, sql: &str) -> Option<Client> {
    let Err(error) = client.batch_execute(sql) else { return Some(client) };
    // A unique violation is expected when two writers move rows to the same key. Other errors of
    // classes 22, 23 and 42 are mistakes in the statements, not outages.
    let code = error.code().filter(|code| **code != SqlState::UNIQUE_VIOLATION);
    assert!(!code.is_some_and(|code| ["22", "23", "42"].contains(&&code.code()[..2])), "{error:?}");
    None
}
