//! The leader's periodic tasks, which run between two events.

use std::time::{Duration, Instant};

use super::{Halt, Session};
use crate::kafka::checkpoint_topic::{PARTITION_COUNTS_KEY, partition_counts_json};
use crate::model::{BadKind, Fault};

const INTERVAL: Duration = Duration::from_millis(250);
/// How long replay and discard requests are served before the stream is read again.
pub(super) const REQUESTS_TURN: Duration = Duration::from_secs(1);
/// The delay after replays made no progress. An attempt can stall the stream for a whole timeout.
const REQUESTS_PUT_OFF: Duration = Duration::from_secs(5);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(5);
/// A broker that acknowledged a record this recently is up, even if a metadata poll failed.
const RECENT_REPORT: Duration = Duration::from_secs(3);

pub struct Schedule {
    next_chores: Instant,
    next_requests: Instant,
    next_recount: Instant,
    /// Why a replay last had to wait, so that each reason is logged once.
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
    /// Runs the tasks only between database transactions: a replay ends the Kafka transaction.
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
