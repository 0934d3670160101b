//! What a session does now and then, between two events.

use std::time::{Duration, Instant};

use super::{Halt, Session};
use crate::kafka::checkpoint_topic::{PARTITION_COUNTS_KEY, partition_counts_json};
use crate::model::{BadKind, Fault};

const INTERVAL: Duration = Duration::from_millis(250);
/// How long requests are served on end before the stream gets a turn.
pub(super) const REQUESTS_TURN: Duration = Duration::from_secs(1);
/// A try at a replay can take a timeout's length, and the stream stands still meanwhile.
const REQUESTS_PUT_OFF: Duration = Duration::from_secs(5);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(5);
/// A broker that confirmed a record this recently is up, whatever a survey met.
const RECENT_REPORT: Duration = Duration::from_secs(3);

pub struct Schedule {
    next_chores: Instant,
    next_requests: Instant,
    next_recount: Instant,
    /// What the requests last had to wait for, so that it is logged once.
    requests_await: Option<String>,
}

impl Schedule {
    pub fn new() -> Self {
        Schedule {
            next_chores: Instant::now(),
            next_requests: Instant::now(),
            next_recount: Instant::now() + RECOUNT_INTERVAL,
            requests_await: None,
        }
    }

    pub fn put_off_requests(&mut self) {
        self.next_requests = Instant::now() + REQUESTS_PUT_OFF;
    }

    pub fn note_requests_await(&mut self, fault: &Fault) {
        if self.requests_await.replace(fault.what.clone()).as_ref() != Some(&fault.what) {
            tracing::warn!("a replay has to wait: {fault}");
        }
    }
}

impl Session<'_> {
    /// A replay ends the Kafka transaction, which should not end inside a database transaction.
    pub(super) async fn do_chores_between_transactions(&mut self) -> Result<(), Halt> {
        if self.sender.progress.read().is_between_transactions() {
            self.do_chores().await?;
        }
        Ok(())
    }

    pub(super) async fn do_chores(&mut self) -> Result<(), Halt> {
        if Instant::now() >= self.schedule.next_chores {
            Box::pin(self.do_due_chores()).await?;
            self.schedule.next_chores = Instant::now() + INTERVAL;
        }
        Ok(())
    }

    async fn do_due_chores(&mut self) -> Result<(), Halt> {
        if let Some(retention) = &self.retention {
            retention.note(&self.checkpoint);
        }
        self.memory.has_new_schemas |= self.memory.encoder.refresh();
        if self.memory.has_new_schemas {
            self.ask_for(&BadKind::AWAITING_SCHEMA, None).await?;
            self.memory.has_new_schemas = false;
        }
        if let Some(news) = self.topics.news() {
            self.kafka_unreachable =
                news.unreachable.filter(|_| self.last_report.elapsed() > RECENT_REPORT);
            for topic in &news.appeared {
                self.ask_for(&[BadKind::MissingTopic], Some(topic)).await?;
            }
        }
        self.relay
            .status
            .count_partition_changes(std::mem::take(&mut self.topics.partition_changes));
        if let Some(counts) = self.topics.unstored_counts() {
            self.sender.send_beside_checkpoint(
                PARTITION_COUNTS_KEY,
                Some(&partition_counts_json(counts)),
            )?;
        }
        if Instant::now() >= self.schedule.next_recount {
            self.recount().await?;
            self.schedule.next_recount = Instant::now() + RECOUNT_INTERVAL;
        }
        let start = Instant::now();
        if start >= self.schedule.next_requests {
            while self.serve_requests().await? && start.elapsed() < REQUESTS_TURN {}
        }
        Ok(())
    }
}
