//! Concurrent writers whose commit order per key is known.
//!
//! A transaction first increments a counter (`turns.turn`) for each of its keys. The row lock lasts
//! until it has committed, so the counters give the commit order.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;
use postgres::{Client, SimpleQueryMessage};
use serde_json::json;

use super::ledger::{Entry, Ledger};
use crate::harness::event::order_with_id;
use crate::harness::{Database, Event, Lsn, insert_sql, literal, wait_for, wait_until};

const EMIT_EVENT: &str = include_str!("../../../migrations/emit_event.sql");

/// How events are written to the WAL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventSource {
    /// Rows of `outbox`, with the aggregate type `order`.
    Rows,
    /// Logical messages with the prefix `outbox`, and the aggregate type `message`.
    Messages,
}

impl EventSource {
    fn write_sql(self, events: &[Event]) -> String {
        let emit = |event: &Event| {
            let [key, event_type, payload] = [&event.key, &event.event_type, &event.payload]
                .map(|text| literal(text.as_deref().unwrap()));
            let id = &event.id;
            format!("SELECT emit_event('message', {key}, {event_type}, {payload}, id => '{id}')")
        };
        match self {
            Self::Rows => insert_sql(events),
            Self::Messages => Vec::from_iter(events.iter().map(emit)).join(";"),
        }
    }

    /// The table that has the id of each committed transaction's first event.
    fn table(self) -> &'static str {
        match self {
            Self::Rows => "outbox",
            Self::Messages => "message_commits",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Load {
    pub source: EventSource,
    /// Also determines the event ids, so two loads on one table need different seeds.
    pub seed: u64,
    pub writers: usize,
    pub keys: usize,
    pub max_rows_per_transaction: usize,
    /// Committed events a second, over all writers.
    pub rate: u32,
    /// The fraction of events that do not match their schema.
    pub bad_share: f64,
    /// Applies `bad_share` only to this many of the keys.
    pub bad_keys: usize,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            source: EventSource::Rows,
            seed: 1,
            writers: 3,
            keys: 20,
            max_rows_per_transaction: 8,
            rate: 300,
            bad_share: 0.0,
            bad_keys: usize::MAX,
        }
    }
}

impl Load {
    pub fn seeded(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    fn may_be_invalid(&self, key: &str) -> bool {
        self.bad_share > 0.0 && key["key-".len()..].parse::<usize>().unwrap() < self.bad_keys
    }
}

#[derive(Default)]
struct Outcomes {
    ledger: Ledger,
    /// Transactions whose COMMIT got no response, so their outcome is unknown.
    in_doubt: Vec<Vec<(String, Entry)>>,
}

struct Shared {
    db: Database,
    load: Load,
    stop: AtomicBool,
    committed: AtomicUsize,
    outcomes: Mutex<Outcomes>,
}

/// Threads that write multi-row transactions, with rollbacks and savepoints, until `finish`. They
/// reconnect after PostgreSQL's crashes and failovers.
pub struct Writers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Writers {
    pub fn start(db: &Database, load: Load) -> Self {
        db.execute(&format!(
            "CREATE TABLE IF NOT EXISTS turns (key text PRIMARY KEY, turn bigint NOT NULL DEFAULT 0);
             INSERT INTO turns SELECT 'key-' || n FROM generate_series(0, {}) n ON CONFLICT DO NOTHING",
            load.keys - 1
        ));
        if load.source == EventSource::Messages {
            let table = load.source.table();
            db.execute(&format!("{EMIT_EVENT} CREATE TABLE IF NOT EXISTS {table} (id uuid)"));
        }
        let mut seeds = Rng::with_seed(load.seed);
        let shared = Arc::new(Shared {
            db: db.clone(),
            load,
            stop: false.into(),
            committed: 0.into(),
            outcomes: Mutex::default(),
        });
        let spawn = |_| {
            let (shared, rng) = (shared.clone(), seeds.fork());
            thread::spawn(move || shared.write(rng))
        };
        let threads = (0..shared.load.writers).map(spawn).collect();
        Self { shared, threads }
    }

    /// Events known to be committed so far.
    pub fn committed(&self) -> usize {
        self.shared.committed.load(SeqCst)
    }

    /// Waits until `events` more have been committed.
    #[track_caller]
    pub fn wait_for_more(&self, events: usize) {
        let target = self.committed() + events;
        wait_until("the writers to commit", || self.committed() >= target);
    }

    /// Stops writing and returns the ledger. PostgreSQL must be up, to resolve in-doubt commits.
    pub fn finish(mut self) -> Ledger {
        self.shared.stop.store(true, SeqCst);
        for thread in self.threads.drain(..) {
            wait_until("a writer to stop", || thread.is_finished());
            thread.join().expect("a writer failed");
        }
        let Outcomes { mut ledger, in_doubt, .. } =
            std::mem::take(&mut *self.shared.outcomes.lock().unwrap());
        let firsts: Vec<_> = in_doubt.iter().map(|entries| entries[0].0.as_str()).collect();
        // Taking the lock waits for any commit that is still in progress.
        let query = format!(
            "LOCK turns; SELECT id FROM {} WHERE id = ANY ('{{{}}}')",
            self.shared.load.source.table(),
            firsts.join(",")
        );
        let found =
            wait_for("PostgreSQL to settle the commits", || self.shared.db.try_rows(&query).ok());
        let found: HashSet<_> = found.into_iter().flatten().flatten().collect();
        for (id, entry) in
            in_doubt.into_iter().filter(|entries| found.contains(&entries[0].0)).flatten()
        {
            ledger.enter(id, entry);
        }
        ledger
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}

/// A transaction's statements before COMMIT or ROLLBACK, and the events that a commit would keep.
struct Plan {
    sql: String,
    events: Vec<Event>,
    commits: bool,
}

impl Shared {
    fn write(&self, mut rng: Rng) {
        let per_event = Duration::from_secs(self.load.writers as u64) / self.load.rate;
        let mut due = Instant::now();
        while !self.stop.load(SeqCst) {
            if let Ok(mut client) = self.db.try_connect() {
                while !self.stop.load(SeqCst) {
                    let plan = self.plan(&mut rng);
                    match self.transact(&mut client, &plan) {
                        Ok(events) => due += per_event * events as u32,
                        Err(error) => {
                            // Classes 22, 23 and 42 are mistakes in the statements, not outages.
                            let class = error.code().map_or("", |code| &code.code()[..2]);
                            assert!(!["22", "23", "42"].contains(&class), "{error:?}");
                            break;
                        }
                    }
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                }
            }
            thread::sleep(Duration::from_millis(50));
        }
    }

    fn plan(&self, rng: &mut Rng) -> Plan {
        let keys: Vec<_> =
            (0..rng.usize(1..=3)).map(|_| format!("key-{}", rng.usize(..self.load.keys))).collect();
        let rows = |rng: &mut Rng, count: usize| -> Vec<Event> {
            let row = |_| {
                let key = &keys[rng.usize(..keys.len())];
                let event = order_with_id(rng.u128(..), key);
                if rng.f64() < self.load.bad_share && self.load.may_be_invalid(key) {
                    event.invalid()
                } else {
                    event
                }
            };
            (0..count).map(row).collect()
        };
        let count = rng.usize(1..=self.load.max_rows_per_transaction);
        let events = rows(rng, count);
        let mut sql = format!(
            "BEGIN;
             UPDATE turns SET turn = turn + 1
             WHERE key IN (SELECT key FROM turns WHERE key = ANY ('{{{}}}') ORDER BY key FOR UPDATE)
             RETURNING key, turn;",
            keys.join(",")
        );
        let (before, after) = events.split_at(rng.usize(1..=count));
        let source = self.load.source;
        sql += &format!("{};", source.write_sql(before));
        if rng.u8(..5) == 0 {
            let undone = source.write_sql(&rows(rng, 2));
            sql += &format!("SAVEPOINT undone; {undone}; ROLLBACK TO undone;");
        }
        if !after.is_empty() {
            sql += &format!("SAVEPOINT kept; {}; RELEASE kept;", source.write_sql(after));
        }
        if source == EventSource::Messages {
            sql += &format!("INSERT INTO {} VALUES ('{}');", source.table(), events[0].id);
            if rng.u8(..10) == 0 {
                sql += &ignored_message_sql(&rows(rng, 1)[0], rng.bool());
            }
        }
        Plan { sql, events, commits: rng.u8(..10) > 0 }
    }

    /// Runs one transaction, and returns how many events it committed.
    fn transact(&self, client: &mut Client, plan: &Plan) -> Result<usize, postgres::Error> {
        let answer = client.simple_query(&plan.sql)?;
        if !plan.commits {
            return client.batch_execute("ROLLBACK").map(|()| 0);
        }
        let turns: HashMap<&str, u64> = rows(&answer)
            // Skips the one-column results of the functions that emit messages.
            .filter(|row| row.len() == 2)
            .map(|row| (row.get(0).unwrap(), row.get(1).unwrap().parse().unwrap()))
            .collect();
        let entry = |(event, index): (&Event, u32)| {
            let rank = (turns[event.key.as_deref().unwrap()], index);
            (
                event.id.clone(),
                Entry { key: event.key.clone(), rank, carries_id: true, due_at: None },
            )
        };
        let entries: Vec<_> = plan.events.iter().zip(0..).map(entry).collect();
        let outcome = client.simple_query("COMMIT; SELECT pg_current_wal_lsn() - '0/0'");
        let mut outcomes = self.outcomes.lock().unwrap();
        let answer = match outcome {
            Ok(answer) => answer,
            Err(error) => {
                outcomes.in_doubt.push(entries);
                return Err(error);
            }
        };
        let lsn: Lsn = rows(&answer).next().unwrap().get(0).unwrap().parse().unwrap();
        for (id, mut entry) in entries {
            entry.due_at =
                Some(lsn).filter(|_| !self.load.may_be_invalid(entry.key.as_deref().unwrap()));
            outcomes.ledger.enter(id, entry);
        }
        self.committed.fetch_add(plan.events.len(), SeqCst);
        Ok(plan.events.len())
    }
}

/// SQL that emits a well-formed message which the relay must ignore, because it has another prefix
/// or is not transactional.
fn ignored_message_sql(event: &Event, is_transactional: bool) -> String {
    let prefix = if is_transactional { "other" } else { "outbox" };
    let content = json!({
        "id": event.id,
        "aggregatetype": "message",
        "aggregateid": event.key,
        "type": event.event_type,
        "payload": event.payload,
    });
    let content = literal(&content.to_string());
    format!("SELECT pg_logical_emit_message({is_transactional}, '{prefix}', {content});")
}

fn rows(answer: &[SimpleQueryMessage]) -> impl Iterator<Item = &postgres::SimpleQueryRow> {
    answer.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    })
}
