//! The leader's periodic tasks, which run between two events.

use std::time::{Duration, Instant};

use super::{Leader, LeaderExit};
use crate::kafka::checkpoint_topic::{PARTITION_COUNTS_KEY, partition_counts_json};
use crate::model::{BadKind, Fault};

const INTERVAL: Duration = Duration::from_millis(250);
/// How long replay and discard requests are served before the stream is read again.
pub(super) const REQUESTS_TIME_SLICE: Duration = Duration::from_secs(1);
/// The delay after replays made no progress. An attempt can stall the stream for a whole timeout.
const REQUESTS_RETRY_DELAY: Duration = Duration::from_secs(5);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(5);
/// A broker that acknowledged a record this recently is up, even if a metadata poll failed.
const RECENT_REPORT: Duration = Duration::from_secs(3);

pub struct Schedule {
    next_run: Instant,
    next_requests: Instant,
    next_recount: Instant,
    /// Why a replay last had to wait, so that each reason is logged once.
    last_replay_wait: Option<String>,
}

impl Schedule {
    pub fn new() -> Self {
        Schedule {
            next_run: Instant::now(),
            next_requests: Instant::now(),
            next_recount: Instant::now() + RECOUNT_INTERVAL,
            last_replay_wait: None,
        }
    }

    pub fn defer_requests(&mut self) {
        self.next_requests = Instant::now() + REQUESTS_RETRY_DELAY;
    }

    pub fn log_replay_wait(&mut self, fault: &Fault) {
        if self.last_replay_wait.replace(fault.what.clone()).as_ref() != Some(&fault.what) {
            tracing::warn!("a replay has to wait: {fault}");
        }
    }
}

impl Leader<'_> {
    /// Runs the tasks only between database transactions: a replay ends the Kafka transaction.
    pub(super) async fn run_periodic_tasks_between_transactions(
        &mut self,
    ) -> Result<(), LeaderExit> {
        if self.sender.progress.read().is_between_transactions() {
            self.run_periodic_tasks().await?;
        }
        Ok(())
    }

    pub(super) async fn run_periodic_tasks(&mut self) -> Result<(), LeaderExit> {
        if Instant::now() >= self.schedule.next_run {
            Box::pin(self.run_due_tasks()).await?;
            self.schedule.next_run = Instant::now() + INTERVAL;
        }
        Ok(())
    }

    async fn run_due_tasks(&mut self) -> Result<(), LeaderExit> {
        if let Some(retention) = &self.retention {
            retention.note(&self.checkpoint);
        }
        self.retained.has_new_schemas |= self.retained.encoder.take_schema_change();
        if self.retained.has_new_schemas {
            self.request_replays(&BadKind::AWAITING_SCHEMA, None).await?;
            self.retained.has_new_schemas = false;
        }
        if let Some(update) = self.topics.update() {
            self.kafka_unreachable =
                update.unreachable.filter(|_| self.last_report.elapsed() > RECENT_REPORT);
            for topic in &update.appeared {
                self.request_replays(&[BadKind::MissingTopic], Some(topic)).await?;
            }
        }
        self.relay
            .status
            .count_partition_changes(std::mem::take(&mut self.topics.partition_changes));
        if let Some(counts) = self.topics.unstored_counts() {
            self.sender.send_to_checkpoint_topic(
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
            while self.serve_requests().await? && start.elapsed() < REQUESTS_TIME_SLICE {}
        }
        Ok(())
    }
}
