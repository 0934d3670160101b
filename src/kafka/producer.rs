//! One producer, from its creation to its first failure. It is never used after one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer,
};
use tokio::sync::Notify;

use super::blocking::{Detached, blocking};
use super::settings::producer_config;
use crate::config::Kafka;
use crate::model::{Delivery, Fault};

/// Past this the outcome counts as unknown, and the checkpoint is asked what happened.
const TRANSACTION_CALL_DEADLINE: Duration = Duration::from_secs(15);
const ABORT_DEADLINE: Duration = Duration::from_secs(2);

/// What a record takes up in a batch of its own, besides its key, value and headers.
const RECORD_OVERHEAD_BYTES: usize = 61 + 21;
const HEADER_OVERHEAD_BYTES: usize = 6;

pub(super) type Client = Arc<Detached<ThreadedProducer<Inbox>>>;

pub struct Outgoing<'a> {
    pub topic: &'a str,
    /// `None` lets the key choose.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a str, Option<&'a str>)],
    /// `None` is now.
    pub timestamp_ms: Option<i64>,
}

impl Outgoing<'_> {
    /// At least the size of an uncompressed batch with this record alone.
    pub fn bytes(&self) -> usize {
        let header = |(name, value): &(&str, Option<&str>)| {
            HEADER_OVERHEAD_BYTES + name.len() + value.map_or(0, str::len)
        };
        RECORD_OVERHEAD_BYTES
            + self.key.map_or(0, <[u8]>::len)
            + self.value.map_or(0, <[u8]>::len)
            + self.headers.iter().map(header).sum::<usize>()
    }
}

/// The broker's last word on one record.
#[derive(Clone, Copy)]
pub struct Report {
    pub ticket: usize,
    error: Option<RDKafkaErrorCode>,
}

impl Report {
    pub fn failure(&self) -> Option<Fault> {
        self.error.map(|error| Fault::wait(format!("Kafka did not take a record: {error}")))
    }

    /// Set when the broker refused the record's batch for what was in it. Any record of the batch
    /// may be the cause.
    pub fn refusal(&self) -> Option<String> {
        use RDKafkaErrorCode::*;
        let is_about_content = |error: &RDKafkaErrorCode| {
            matches!(
                error,
                MessageSizeTooLarge
                    | MessageBatchTooLarge
                    | InvalidTimestamp
                    | InvalidRecord
                    | InvalidDifferentRecord
            )
        };
        self.error.filter(is_about_content).map(|error| error.to_string())
    }
}

/// Where librdkafka's thread leaves its news.
#[derive(Default)]
pub struct Inbox {
    reports: Mutex<Vec<Report>>,
    arrived: Notify,
    failed: AtomicBool,
    last_error: Mutex<Option<String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inbox {
    /// Adds what librdkafka last complained of, which names a refused login or a dead broker.
    pub(super) fn explain(&self, fault: Fault) -> Fault {
        match lock(&self.last_error).clone() {
            Some(error) => fault.why(format!("The last error was: {error}")),
            None => fault,
        }
    }
}

impl ClientContext for Inbox {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *lock(&self.last_error) = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Inbox {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: usize) {
        let code =
            |error: &KafkaError| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
        let error = result.as_ref().err().map(|(error, _)| code(error));
        if error.is_some() {
            self.failed.store(true, Ordering::Release);
        }
        let mut reports = lock(&self.reports);
        reports.push(Report { ticket, error });
        if reports.len() == 1 {
            self.arrived.notify_one();
        }
    }
}

pub struct Producer {
    pub(super) client: Client,
    transactional: bool,
    in_transaction: bool,
    batch_bytes: usize,
}

impl Producer {
    /// Fences nobody yet.
    pub fn new(kafka: &Kafka, delivery: Delivery) -> Result<Self, Fault> {
        let config = producer_config(kafka, delivery)?;
        let client = config.create_with_context(Inbox::default()).map_err(unusable_settings)?;
        Ok(Producer {
            client: Arc::new(Detached::new(client)),
            transactional: delivery == Delivery::ExactlyOnce,
            in_transaction: false,
            batch_bytes: config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(0),
        })
    }

    fn inbox(&self) -> &Inbox {
        self.client.context()
    }

    /// The size up to which records are put into one batch.
    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Ends whatever an earlier producer with our transactional id left open, and bars it.
    pub async fn fence(&self) -> Result<(), Fault> {
        let client = self.client.clone();
        blocking(move || client.init_transactions(TRANSACTION_CALL_DEADLINE))
            .await
            .map_err(|error| self.fault("cannot start Kafka transactions", &error))
    }

    /// Queues a record, in a transaction if this producer has them. A [`Report`] will follow.
    pub fn send(&mut self, outgoing: &Outgoing<'_>, ticket: usize) -> Result<(), Fault> {
        // A record sent after a failed one would overtake it.
        if self.inbox().failed.load(Ordering::Acquire) {
            let failure = lock(&self.inbox().reports).iter().find_map(Report::failure);
            return Err(failure.unwrap_or_else(|| Fault::wait("Kafka did not take a record")));
        }
        if self.transactional && !self.in_transaction {
            let begun = self.client.begin_transaction();
            begun.map_err(|error| self.fault("cannot begin a Kafka transaction", &error))?;
            self.in_transaction = true;
        }
        let headers = (!outgoing.headers.is_empty()).then(|| {
            let empty = OwnedHeaders::new_with_capacity(outgoing.headers.len());
            outgoing
                .headers
                .iter()
                .fold(empty, |all, &(key, value)| all.insert(Header { key, value }))
        });
        let record = BaseRecord {
            topic: outgoing.topic,
            partition: outgoing.partition,
            key: outgoing.key,
            payload: outgoing.value,
            timestamp: outgoing.timestamp_ms,
            headers,
            delivery_opaque: ticket,
        };
        self.client.send(record).map_err(|(error, _)| {
            self.fault(&format!("cannot queue a record for {}", outgoing.topic), &error)
        })
    }

    /// Commits the open transaction, if there is one. Call it once every record is reported.
    /// After an error it may or may not have committed.
    pub async fn commit(&mut self) -> Result<(), Fault> {
        if !std::mem::take(&mut self.in_transaction) {
            return Ok(());
        }
        let client = self.client.clone();
        let commit = move || {
            // rdkafka sleeps for 100 ms if the last report's event is not yet freed.
            let patience = Instant::now() + Duration::from_millis(20);
            while client.in_flight_count() > 0 && Instant::now() < patience {
                std::thread::sleep(Duration::from_micros(50));
            }
            client.commit_transaction(TRANSACTION_CALL_DEADLINE)
        };
        blocking(commit)
            .await
            .map_err(|error| self.fault("a Kafka commit was not confirmed", &error))
    }

    /// Waits until there may be reports to take. Cancelling it loses none.
    pub async fn reports_arrived(&self) {
        self.inbox().arrived.notified().await;
    }

    /// Swaps the reports so far for the empty list `into`.
    pub fn take_reports(&self, into: &mut Vec<Report>) {
        std::mem::swap(&mut *lock(&self.inbox().reports), into);
    }

    pub fn has_unreported_records(&self) -> bool {
        self.client.in_flight_count() > 0
    }

    /// Fails once librdkafka has given up on this producer, as it does when fenced.
    pub fn check(&self) -> Result<(), Fault> {
        match self.client.client().fatal_error() {
            Some((_, reason)) => Err(Fault::wait(format!("the Kafka producer failed: {reason}"))),
            None => Ok(()),
        }
    }

    pub fn explain(&self, fault: Fault) -> Fault {
        self.inbox().explain(fault)
    }

    fn fault(&self, what: &str, error: &KafkaError) -> Fault {
        self.explain(Fault::wait(format!("{what}: {error}")))
    }
}

/// What is still queued must not arrive among the next producer's records, and an open transaction
/// would hold up consumers until it timed out.
impl Drop for Producer {
    fn drop(&mut self) {
        self.client.purge(PurgeConfig::default().queue().inflight().non_blocking());
        if self.in_transaction {
            let client = self.client.clone();
            std::thread::spawn(move || client.abort_transaction(ABORT_DEADLINE));
        }
    }
}

/// rdkafka's own text for a refused setting has the value in it, which may be a secret.
pub(super) fn unusable_settings(error: KafkaError) -> Fault {
    let reason = match error {
        KafkaError::ClientConfig(_, _, name, _) => format!("{name} was refused"),
        other => other.to_string(),
    };
    Fault::config(format!("cannot create a Kafka client: {reason}")).fix("check kafka.properties")
}
