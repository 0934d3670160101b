//! A thread for the producer's calls that block: cutting its lingering short, and committing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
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

#[derive(Default)]
struct Haste {
    is_wanted: AtomicBool,
    /// Under a steady load one hurry never ends, and more would pile up behind it.
    has_errand_waiting: AtomicBool,
}

/// The thread ends once this is dropped and the errands are done.
pub struct Courier {
    /// It holds one errand of each kind at most.
    errands: Sender<Errand>,
    haste: Arc<Haste>,
}

impl Courier {
    pub fn start(client: Client) -> Self {
        let (errands, inbound) = channel();
        let haste = Arc::new(Haste::default());
        let courier = Courier { errands, haste: haste.clone() };
        std::thread::spawn(move || {
            for errand in inbound {
                match errand {
                    Errand::Hurry => hurry(&haste, |slice| flush(&client, slice)),
                    Errand::Commit => commit_or_abort(&client),
                    Errand::Abort => abort(&client),
                }
            }
        });
        courier
    }

    /// Has what is queued sent now, however small the batches, until [`Self::linger`].
    pub fn hurry(&self) {
        let Haste { is_wanted, has_errand_waiting } = &*self.haste;
        if !is_wanted.swap(true, SeqCst) && !has_errand_waiting.swap(true, SeqCst) {
            self.send(Errand::Hurry);
        }
    }

    pub fn linger(&self) {
        self.haste.is_wanted.store(false, SeqCst);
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

/// A hurry that went on would keep the client alive, and sending.
impl Drop for Courier {
    fn drop(&mut self) {
        self.linger();
    }
}

fn hurry(haste: &Haste, mut flush: impl FnMut(Duration) -> bool) {
    haste.has_errand_waiting.store(false, SeqCst);
    let mut slice = FIRST_FLUSH_SLICE;
    while haste.is_wanted.load(SeqCst) && !flush(slice) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hurries_during_a_long_flush_leave_one_errand_and_are_not_forgotten() {
        let (errands, inbound) = channel();
        let courier = Courier { errands, haste: Arc::default() };
        courier.hurry();
        for _ in 0..3 {
            assert_eq!(inbound.try_iter().count(), 1);
            hurry(&courier.haste, |_| {
                for _record in 0..1000 {
                    courier.linger();
                    courier.hurry();
                }
                true
            });
        }
    }
}
