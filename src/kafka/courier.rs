//! A thread for the producer's calls that block: cutting its lingering short, and committing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use rdkafka::bindings::rd_kafka_flush;
use rdkafka::producer::Producer as _;
use rdkafka::types::RDKafkaRespErr;

use super::producer::{Client, TRANSACTION_CALL_DEADLINE};
use crate::model::Fault;

/// A commit is confirmed before its markers are written. A transaction that begins before they are
/// is turned away, and librdkafka then waits 20 ms.
const MARKER_TIME: Duration = Duration::from_millis(3);
const ABORT_DEADLINE: Duration = Duration::from_secs(2);
/// A flush cannot be called off, so it is done in slices, which grow while the broker is slow.
const FIRST_FLUSH_SLICE: Duration = Duration::from_millis(2);
const LONGEST_FLUSH_SLICE: Duration = Duration::from_millis(100);

enum Errand {
    Hurry,
    Commit,
    Abort,
}

/// The thread ends once this is dropped and the errands are done.
pub struct Courier {
    /// It holds one commit at most, and the hurries of one slice.
    errands: Sender<Errand>,
    is_hurried: Arc<AtomicBool>,
}

impl Courier {
    pub fn start(client: Client) -> Self {
        let (errands, inbound) = channel();
        let is_hurried = Arc::new(AtomicBool::new(false));
        let courier = Courier { errands, is_hurried: is_hurried.clone() };
        std::thread::spawn(move || {
            for errand in inbound {
                match errand {
                    Errand::Hurry => hurry(&client, &is_hurried),
                    Errand::Commit => commit_or_abort(&client),
                    Errand::Abort => abort(&client),
                }
            }
        });
        courier
    }

    /// Has what is queued sent now, however small the batches, until [`Self::linger`].
    pub fn hurry(&self) {
        if !self.is_hurried.swap(true, Relaxed) {
            self.send(Errand::Hurry);
        }
    }

    pub fn linger(&self) {
        self.is_hurried.store(false, Relaxed);
    }

    /// The outcome is posted to the inbox.
    pub fn commit(&self) {
        self.linger();
        self.send(Errand::Commit);
    }

    pub fn abort(&self) {
        self.linger();
        self.send(Errand::Abort);
    }

    fn send(&self, errand: Errand) {
        self.errands.send(errand).expect("the thread runs for as long as this channel is open");
    }
}

fn hurry(client: &Client, is_hurried: &AtomicBool) {
    let mut slice = FIRST_FLUSH_SLICE;
    while is_hurried.load(Relaxed) && !flush(client, slice) {
        slice = (slice * 2).min(LONGEST_FLUSH_SLICE);
    }
}

fn commit_or_abort(client: &Client) {
    let outcome = commit(client);
    let has_failed = outcome.is_err();
    client.context().post_commit_outcome(outcome);
    if has_failed {
        abort(client);
    }
}

fn commit(client: &Client) -> Result<(), Fault> {
    // Records time out with their transaction, and are purged when the producer is dropped.
    while !flush(client, LONGEST_FLUSH_SLICE) {}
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
