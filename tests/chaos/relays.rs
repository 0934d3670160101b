//! The two processes of one relay, and the logs and peak memory of those that they replaced.

use std::sync::{Arc, Mutex};

use crate::harness::{Relay, Scenario, WAIT_TIMEOUT, wait_until_within};

pub struct Relays {
    scenario: Arc<Scenario>,
    running: Mutex<[Arc<Relay>; 2]>,
    /// The pid, log and peak memory of each process that has ended.
    ended: Mutex<Vec<(u32, String, u64)>>,
}

impl Relays {
    pub fn start(scenario: Arc<Scenario>) -> Self {
        let running = [scenario.start(), scenario.spawn()].map(Arc::new);
        running[1].wait_for_state("standby");
        Self { scenario, running: Mutex::new(running), ended: Mutex::default() }
    }

    fn running(&self) -> [Arc<Relay>; 2] {
        self.running.lock().unwrap().clone()
    }

    /// The leader. During an outage there may be none, and then this returns either process.
    pub fn leader(&self) -> Arc<Relay> {
        let [first, second] = self.running();
        if first.is_in("standby") || second.is_in("streaming") { second } else { first }
    }

    /// Waits until one process streams and the other is a standby, and returns the leader.
    pub fn stable_leader(&self) -> Arc<Relay> {
        wait_until_within(2 * WAIT_TIMEOUT, "one leader and one standby", || {
            let mut states = self.states();
            states.sort();
            states == ["standby", "streaming"].map(|state| Some(state.into()))
        });
        self.leader()
    }

    /// Calls `end` to terminate `relay`, and starts a new process in its place.
    pub fn replace<T>(&self, relay: &Arc<Relay>, end: impl FnOnce(&Relay) -> T) -> T {
        let peak = relay.peak_rss_bytes().expect("a relay has exited by itself");
        let outcome = end(relay);
        let next = Arc::new(self.scenario.spawn());
        self.ended.lock().unwrap().push((relay.pid(), relay.log(), peak));
        let mut running = self.running.lock().unwrap();
        let index = running.iter().position(|other| Arc::ptr_eq(other, relay)).unwrap();
        running[index] = next;
        outcome
    }

    pub fn assert_alive(&self) {
        for relay in self.running() {
            assert_eq!(relay.status(), None, "relay {} has exited by itself", relay.pid());
        }
    }

    /// The log lines in which a relay reported that it was blocked. No fault here should block it.
    pub fn blocks(&self) -> Vec<String> {
        self.lines_with("blocked: ")
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let logs = self.logs();
        let lines = logs.iter().flat_map(|(_, log)| log.lines());
        lines.filter(|line| line.contains(text)).map(String::from).collect()
    }

    pub fn states(&self) -> [Option<String>; 2] {
        self.running().map(|relay| relay.state())
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        let running = self.running().map(|relay| relay.peak_rss_bytes().unwrap_or(0));
        self.ended.lock().unwrap().iter().map(|(_, _, peak)| *peak).chain(running).max().unwrap()
    }

    /// The pid and log of every relay process, ended or running.
    pub fn logs(&self) -> Vec<(u32, String)> {
        let running = self.running().map(|relay| (relay.pid(), relay.log()));
        let ended = self.ended.lock().unwrap();
        ended.iter().map(|(pid, log, _)| (*pid, log.clone())).chain(running).collect()
    }
}
