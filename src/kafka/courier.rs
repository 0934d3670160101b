//! A thread for the producer's calls that block: cutting its lingering short, and committing.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use rdkafka::bindings::rd_kafka_flush;
use rdkafka::producer::Producer as _;
use rdkafka::types::RDKafkaRespErr;

use super::producer::{Client, TRANSACTION_CALL_DEADLINE};
use super::settings::LINGER;
use crate::model::Fault;

/// A commit is confirmed before its markers are written. A transaction that begins before they are
/// is turned away, and librdkafka then waits 20 ms.
const MARKER_TIME: Duration = Duration::from_millis(2);
const ABORT_DEADLINE: Duration = Duration::from_secs(2);
/// Each flush wakes the brokers' threads once, and a record queued after that would linger.
const FLUSH_SLICE: Duration = Duration::from_millis(2);
const SLOW_FLUSH_SLICE: Duration = Duration::from_millis(100);

pub enum Errand {
    /// Sends what is queued now, however small the batches.
    Hurry,
    /// Its outcome is posted to the inbox.
    Commit,
    Abort,
}

/// The thread ends once this is dropped and the errands are done.
pub struct Courier(Sender<Errand>);

impl Courier {
    pub fn start(client: Client) -> Self {
        let (errands, inbound) = channel();
        std::thread::spawn(move || run_errands(&client, &inbound));
        Courier(errands)
    }

    pub fn send(&self, errand: Errand) {
        self.0.send(errand).expect("the thread runs for as long as this channel is open");
    }
}

/// No errand is slow but a commit, and none is sent during one, so they do not pile up.
fn run_errands(client: &Client, errands: &Receiver<Errand>) {
    let mut hurry_until = None;
    loop {
        let errand = match hurry_until {
            Some(_) => errands.try_recv().ok(),
            None => match errands.recv() {
                Ok(errand) => Some(errand),
                Err(_) => return,
            },
        };
        match errand {
            Some(Errand::Hurry) => hurry_until = Some(Instant::now() + LINGER),
            Some(Errand::Commit) => {
                let outcome = commit(client);
                let has_failed = outcome.is_err();
                client.context().post_commit_outcome(outcome);
                if has_failed {
                    abort(client);
                }
            }
            Some(Errand::Abort) => abort(client),
            None => {
                let is_flushed = flush(client, FLUSH_SLICE);
                hurry_until.take_if(|until| is_flushed || Instant::now() >= *until);
            }
        }
    }
}

fn commit(client: &Client) -> Result<(), Fault> {
    // Records time out with their transaction, and are purged when the producer is dropped.
    while !flush(client, SLOW_FLUSH_SLICE) {}
    let inbox = client.context();
    inbox.check_records()?;
    client
        .commit_transaction(TRANSACTION_CALL_DEADLINE)
        .map_err(|error| inbox.fault("a Kafka commit was not confirmed", &error))?;
    std::thread::sleep(MARKER_TIME);
    Ok(())
}

/// An open transaction would hold up consumers until it timed out or the next leader ended it.
fn abort(client: &Client) {
    let _ = client.abort_transaction(ABORT_DEADLINE);
}

/// Suspends lingering until every record is reported, and says whether that was within `limit`.
/// rdkafka's own `flush` suspends it for an instant and then sleeps for 100 ms.
#[allow(unsafe_code)]
fn flush(client: &Client, limit: Duration) -> bool {
    // SAFETY: the handle lives as long as `client`, and librdkafka's calls are thread-safe.
    let outcome = unsafe { rd_kafka_flush(client.client().native_ptr(), limit.as_millis() as i32) };
    outcome == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
}
