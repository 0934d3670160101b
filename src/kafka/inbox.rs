//! Where the producer's threads leave their news for the relay's.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientContext, Message};
use tokio::sync::Notify;

use super::complaints::{Complaints, GRANT_ACLS, is_connection_failure};
use super::written::Written;
use crate::model::{Delivery, Fault, Side, lock};

/// The ticket of a record that gets a [`Report`] only if it fails.
pub const UNREPORTED: usize = usize::MAX;

/// The broker's last word on one record.
#[derive(Clone, Copy)]
pub struct Report {
    pub ticket: usize,
    error: Option<RDKafkaErrorCode>,
}

impl Report {
    pub fn has_ticket(&self) -> bool {
        self.ticket != UNREPORTED
    }

    pub fn failure(&self) -> Option<Fault> {
        let error = self.error?;
        Some(with_acl_fix(
            Fault::wait(Side::Kafka, format!("Kafka did not take a record: {error}")),
            Some(error),
        ))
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

/// Says what to do if `code` is a right that Kafka withholds.
pub fn with_acl_fix(fault: Fault, code: Option<RDKafkaErrorCode>) -> Fault {
    use RDKafkaErrorCode::*;
    match code {
        Some(
            TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed,
        ) => fault.fix(GRANT_ACLS),
        _ => fault,
    }
}

pub struct Inbox {
    reports: Mutex<Vec<Report>>,
    commit_outcome: Mutex<Option<Result<(), Fault>>>,
    arrived: Notify,
    failed: AtomicBool,
    has_lost_coordinator: AtomicBool,
    /// Of the open transaction. `None` for a producer without transactions.
    written: Option<Mutex<Written>>,
    complaints: Complaints,
}

impl Inbox {
    pub fn new(complaints: Complaints, delivery: Delivery) -> Self {
        Inbox {
            reports: Mutex::default(),
            commit_outcome: Mutex::default(),
            arrived: Notify::new(),
            failed: AtomicBool::new(false),
            has_lost_coordinator: AtomicBool::new(false),
            written: (delivery == Delivery::ExactlyOnce).then(Mutex::default),
            complaints,
        }
    }

    /// Waits until there may be news. Cancelling it loses none.
    pub async fn arrival(&self) {
        self.arrived.notified().await;
    }

    pub fn take_reports(&self, into: &mut Vec<Report>) {
        std::mem::swap(&mut *lock(&self.reports), into);
    }

    /// Where the records went that were confirmed since the last call.
    pub fn take_written(&self) -> Written {
        self.written.as_ref().map(|it| std::mem::take(&mut *lock(it))).unwrap_or_default()
    }

    /// Forgets the records that an abort has purged on purpose.
    pub fn forget_failures(&self) {
        lock(&self.reports).clear();
        self.failed.store(false, Ordering::Release);
    }

    /// Fails for good once any record has.
    pub fn check_records(&self) -> Result<(), Fault> {
        if !self.failed.load(Ordering::Acquire) {
            return Ok(());
        }
        let failure = lock(&self.reports).iter().find_map(Report::failure);
        Err(failure.unwrap_or_else(|| Fault::wait(Side::Kafka, "Kafka did not take a record")))
    }

    /// Call after a transaction has ended. librdkafka retries the request over a new connection, and
    /// keeps its epoch (it lacks KIP-890), so the first copy could still end the next transaction.
    pub fn check_no_late_request(&self) -> Result<(), Fault> {
        if !self.has_lost_coordinator.load(Ordering::Acquire) {
            return Ok(());
        }
        Err(Fault::wait(Side::Kafka, "a connection to Kafka's transaction coordinator was lost")
            .why("A new producer takes over, so that a delayed request can end none of its transactions."))
    }

    pub fn post_commit_outcome(&self, outcome: Result<(), Fault>) {
        *lock(&self.commit_outcome) = Some(outcome);
        self.arrived.notify_one();
    }

    pub fn take_commit_outcome(&self) -> Option<Result<(), Fault>> {
        lock(&self.commit_outcome).take()
    }

    pub fn explain(&self, fault: Fault) -> Fault {
        self.complaints.explain(fault)
    }

    pub fn fault(&self, what: &str, error: &KafkaError) -> Fault {
        let fault = self.explain(Fault::wait(Side::Kafka, format!("{what}: {error}")));
        with_acl_fix(fault, error.rdkafka_error_code())
    }
}

impl ClientContext for Inbox {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if is_connection_failure(level, facility) && message.contains("TxnCoordinator") {
            self.has_lost_coordinator.store(true, Ordering::Release);
        }
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ProducerContext for Inbox {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: usize) {
        let code =
            |error: &KafkaError| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
        let error = match (result, &self.written) {
            (Err((error, _)), _) => Some(code(error)),
            // A checkpoint could not name the record, so its transaction must not commit.
            (Ok(record), Some(_)) if record.offset() < 0 => Some(RDKafkaErrorCode::NoOffset),
            (Ok(record), Some(written)) => {
                lock(written).add(record.topic(), record.partition(), record.offset());
                None
            }
            (Ok(_), None) => None,
        };
        if error.is_some() {
            self.failed.store(true, Ordering::Release);
        } else if ticket == UNREPORTED {
            return;
        }
        let mut reports = lock(&self.reports);
        reports.push(Report { ticket, error });
        if reports.len() == 1 {
            self.arrived.notify_one();
        }
    }
}
