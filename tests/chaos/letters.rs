//! Simulates an operator who fixes or discards each bad event with `dlq` while the faults continue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Process, Scenario, WAIT_TIMEOUT, order, wait_until_within};

/// A command that takes longer is killed, and tried again later.
const COMMAND_LIMIT: Duration = Duration::from_secs(15);

/// The ids of the closed dead letters. The id alone decides between fix and discard, so a command
/// with an unknown outcome can be repeated.
#[derive(Default)]
pub struct ClosedLetters {
    pub fixed: BTreeSet<String>,
    pub discarded: BTreeSet<String>,
}

pub struct DlqOperator {
    scenario: Arc<Scenario>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<ClosedLetters>>,
}

impl DlqOperator {
    pub fn start(scenario: Arc<Scenario>) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (watched, stopped) = (Arc::downgrade(&scenario), stop.clone());
        let thread = thread::spawn(move || {
            let mut closed = ClosedLetters::default();
            while let Some(scenario) = watched.upgrade().filter(|_| !stopped.load(SeqCst)) {
                closed.close_letters(&scenario);
                thread::sleep(Duration::from_secs(2));
            }
            closed
        });
        Self { scenario, stop, thread: Some(thread) }
    }

    /// Stops the thread, then keeps closing dead letters until none is open.
    pub fn finish(mut self) -> ClosedLetters {
        self.stop.store(true, SeqCst);
        let mut closed = self.thread.take().unwrap().join().unwrap();
        wait_until_within(2 * WAIT_TIMEOUT, "every dead letter to be closed", || {
            closed.close_letters(&self.scenario) == Some(0)
        });
        closed
    }
}

impl Drop for DlqOperator {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}

impl ClosedLetters {
    /// Fixes or discards each key's first dead letter, and returns how many were open before. Held
    /// events are left alone: releasing them is the relay's job.
    fn close_letters(&mut self, scenario: &Scenario) -> Option<usize> {
        let listed = dlq(scenario, &["list", "--json"])?;
        let mut letters: Vec<Value> = serde_json::from_str(&listed).expect("not a JSON list");
        // Only outbox rows are ever bad. If a message or table change is dead-lettered, the check
        // of its topic reports that.
        letters.retain(|letter| letter["outbox"] == "public.outbox");
        let mut keys = BTreeSet::new();
        let firsts = letters.iter().filter(|letter| keys.insert(letter["key"].as_str()));
        let ids: Vec<_> = firsts.filter_map(|letter| letter["id"].as_str()).collect();
        let invalid = scenario.db.try_rows(&format!(
            "SELECT id, aggregateid FROM outbox
             WHERE id = ANY ('{{{}}}') AND payload ->> 'amount_cents' = 'plenty'",
            ids.join(",")
        ));
        for row in invalid.ok()? {
            let (id, key) = (row[0].as_deref()?, row[1].as_deref()?);
            if id < "4" {
                self.discarded.insert(id.into());
                dlq(scenario, &["discard", id]);
            } else {
                self.fixed.insert(id.into());
                scenario.folder.write("fixed.json", order(key).with_field("order_id", id).payload?);
                dlq(scenario, &["replay", id, "--payload", "fixed.json"]);
            }
        }
        Some(letters.len())
    }
}

/// Runs a `dlq` command, and returns its output if it succeeds in time.
fn dlq(scenario: &Scenario, arguments: &[&str]) -> Option<String> {
    let output = Process::run_within(COMMAND_LIMIT, scenario.command(&["dlq"]).args(arguments));
    (output.status == 0).then_some(output.stdout)
}
