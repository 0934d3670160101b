//! One producer, from its creation to its first failure. It is never used after one.

use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig, ThreadedProducer};

use super::blocking::blocking;
use super::client::{self, Shared};
use super::courier::Courier;
use super::inbox::Inbox;
use super::next_transaction::NextTransaction;
use super::settings::producer_config;
use super::{Outgoing, Report};
use crate::config::Kafka;
use crate::model::{Delivery, Fault};

/// Past this the outcome counts as unknown, and the checkpoint is asked what happened.
pub(super) const TRANSACTION_CALL_DEADLINE: Duration = Duration::from_secs(15);

pub(super) type Client = Shared<ThreadedProducer<Inbox>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    Unused,
    NotBegun,
    Open,
    Committing,
}

pub struct Producer {
    pub(super) client: Client,
    courier: Courier,
    transaction: Transaction,
    next_transaction: NextTransaction,
    batch_bytes: usize,
}

impl Producer {
    /// Fences nobody yet.
    pub fn new(kafka: &Kafka, delivery: Delivery) -> Result<Self, Fault> {
        let config = producer_config(kafka, delivery)?;
        let client: Client = client::create(kafka, &config, Inbox::new)?;
        Ok(Producer {
            courier: Courier::start(client.clone()),
            client,
            transaction: match delivery {
                Delivery::AtLeastOnce => Transaction::Unused,
                Delivery::ExactlyOnce => Transaction::NotBegun,
            },
            next_transaction: NextTransaction::default(),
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
            .map_err(|error| self.inbox().fault("cannot start Kafka transactions", &error))
    }

    /// Queues a record, in a transaction if this producer has them. A [`Report`] will follow.
    pub fn send(&mut self, outgoing: &Outgoing<'_>, ticket: usize) -> Result<(), Fault> {
        // A record sent after a failed one would overtake it.
        self.inbox().check_records()?;
        match self.transaction {
            Transaction::Unused | Transaction::Open => {}
            Transaction::NotBegun => {
                let begun = self.client.begin_transaction();
                begun.map_err(|e| self.inbox().fault("cannot begin a Kafka transaction", &e))?;
                self.transaction = Transaction::Open;
            }
            Transaction::Committing => {
                self.next_transaction.keep(outgoing, ticket);
                return Ok(());
            }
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
        self.courier.linger();
        self.client.send(record).map_err(|(error, _)| {
            self.inbox().fault(&format!("cannot queue a record for {}", outgoing.topic), &error)
        })
    }

    /// Records linger so that batches fill. Call this when no more are coming for now.
    pub fn hurry(&mut self) {
        if self.transaction != Transaction::Committing {
            self.courier.hurry();
        }
    }

    /// Has the open transaction committed as soon as all its records are confirmed, and says
    /// whether there is one. Records sent from now on belong to the next.
    pub fn start_commit(&mut self) -> bool {
        let is_open = self.transaction == Transaction::Open;
        if is_open {
            self.transaction = Transaction::Committing;
            self.courier.commit();
        }
        is_open
    }

    /// Says whether the commit has succeeded since the last call. After an error it may have or not.
    pub fn finish_commit(&mut self) -> Result<bool, Fault> {
        let Some(outcome) = self.inbox().take_commit_outcome() else { return Ok(false) };
        outcome?;
        self.transaction = Transaction::NotBegun;
        let mut next = std::mem::take(&mut self.next_transaction);
        next.release(|record, ticket| self.send(record, ticket))?;
        self.next_transaction = next;
        Ok(true)
    }

    /// Waits until there may be reports to take, or a commit to finish. Cancelling it loses none.
    pub async fn reports_arrived(&self) {
        self.inbox().arrival().await;
    }

    /// Swaps the reports so far for the empty list `into`.
    pub fn take_reports(&self, into: &mut Vec<Report>) {
        self.inbox().take_reports(into);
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
}

/// What is still queued must not arrive among the next producer's records.
impl Drop for Producer {
    fn drop(&mut self) {
        self.client.purge(PurgeConfig::default().queue().inflight().non_blocking());
        if self.transaction == Transaction::Open {
            self.courier.abort();
        }
    }
}
