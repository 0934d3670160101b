//! Simulates frequent Prometheus scrapes and an open status page while a contender runs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::harness::{Relay, WAIT_TIMEOUT, http};

/// Each path, and the seconds between its requests. The status page's match its `main.js`.
const POLLS: [(&str, u64); 5] = [
    ("/metrics", 1),
    ("/ready", 1),
    ("/page/overview", 2),
    ("/page/groups", 5),
    ("/page/letters", 5),
];

/// Dropping it ends the polls.
pub struct Watcher(Vec<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Watcher {
    pub fn start(relay: &Relay) -> Self {
        relay.wait_until("the relay to listen", || relay.get("/live").is_some());
        let poller = |(path, seconds)| {
            let (url, (stop, stopped)) = (relay.url(path), mpsc::channel());
            let poll = move || {
                loop {
                    let answer = http::send("GET", &url, "", WAIT_TIMEOUT);
                    let answer = answer.unwrap_or_else(|| panic!("{path} gave no answer"));
                    let is_good = answer.status == 200 && !answer.text().contains("\"problem\"");
                    assert!(is_good, "{path} gave {}: {}", answer.status, answer.text());
                    if stopped.recv_timeout(Duration::from_secs(seconds))
                        != Err(RecvTimeoutError::Timeout)
                    {
                        return;
                    }
                }
            };
            (stop, thread::spawn(poll))
        };
        Self(POLLS.map(poller).into())
    }

    /// Stops polling. Panics if any request failed, because an error costs the relay less than a
    /// full response and would skew the measurement.
    pub fn finish(self) {
        for (stop, poller) in self.0 {
            drop(stop);
            assert!(poller.join().is_ok(), "a request of the watcher failed");
        }
    }
}
