//! The monitor's queries to PostgreSQL and Kafka: consumer groups, dead letters and traces.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::{Monitor, within_deadline};
use crate::dead_letters::{DeadLetterAdmin, Filter, Summary};
use crate::inspect::KafkaView;
use crate::inspect::consumer_groups::{self, GroupLag};
use crate::inspect::trace::{self, Query, Trace, TraceTarget};
use crate::kafka::Observer;
use crate::model::Fault;
use crate::postgres::Database;
use crate::telemetry::{ConsumerLag, State};

/// The maximum number of pairs of a group and a topic. Those with the largest lag are kept.
const MAX_LAGS: usize = 500;
const LAG_INTERVAL: Duration = Duration::from_secs(10);
/// A lag that was measured longer ago than this is left out of the metrics.
const MAX_LAG_AGE: Duration = Duration::from_secs(30);
const MAX_LETTERS: i64 = 50;
const MAX_RECORDS_TRACED: u64 = 50_000;

pub(super) struct Job {
    target: TraceTarget,
    answer: oneshot::Sender<Result<Vec<Trace>, Fault>>,
    permit: OwnedSemaphorePermit,
}

/// Runs one trace at a time. A trace runs to its end even if its caller has gone.
pub struct TraceRunner {
    permit: Arc<Semaphore>,
    jobs: mpsc::Sender<Job>,
}

impl TraceRunner {
    pub(super) fn new() -> (Self, mpsc::Receiver<Job>) {
        let (jobs, queue) = mpsc::channel(1);
        (TraceRunner { permit: Arc::new(Semaphore::new(1)), jobs }, queue)
    }

    /// Runs a trace. Returns `None` if another is running.
    pub async fn ask(&self, target: TraceTarget) -> Option<Result<Vec<Trace>, Fault>> {
        let permit = self.permit.clone().try_acquire_owned().ok()?;
        let (answer, answered) = oneshot::channel();
        self.jobs.try_send(Job { target, answer, permit }).ok()?;
        answered.await.ok()
    }
}

impl Monitor {
    pub(super) async fn serve_queries(&self, traces: mpsc::Receiver<Job>) {
        tokio::join!(
            self.groups.serve_requests(async |kept| self.fetch_groups(kept).await),
            self.letters.serve_requests(async |_: &mut ()| self.fetch_letters().await),
            self.keep_groups_fresh(),
            self.run_traces(traces),
        );
    }

    /// Returns the cached lags, since the metrics never wait for a server.
    pub fn consumer_lags(&self) -> Vec<ConsumerLag> {
        let answer =
            self.groups.newer_than(MAX_LAG_AGE).filter(|_| self.config.consumer_lag_metric);
        let lag = |it: &GroupLag| ConsumerLag {
            group: it.group.clone(),
            topic: it.topic.clone(),
            records: it.lag,
        };
        answer.as_deref().into_iter().flatten().flatten().map(lag).collect()
    }

    async fn keep_groups_fresh(&self) {
        if !self.config.consumer_lag_metric {
            return;
        }
        loop {
            if self.status.facts().state != State::Standby {
                self.groups.ask().await;
            }
            tokio::time::sleep(LAG_INTERVAL).await;
        }
    }

    async fn fetch_groups(&self, kept: &mut Option<Observer>) -> Result<Vec<GroupLag>, Fault> {
        let observer = kept.take().map_or_else(|| Observer::new(&self.config.kafka), Ok)?;
        let view = KafkaView::with_observer(&self.config, observer).await?;
        let mut lags = consumer_groups::lags(&view.observer, &view.event_topics()).await?;
        *kept = Some(view.observer);
        lags.sort_by_key(|it| Reverse(it.lag));
        lags.truncate(MAX_LAGS);
        Ok(lags)
    }

    async fn fetch_letters(&self) -> Result<Vec<Summary>, Fault> {
        let facts = self.status.facts();
        if facts.state == State::Streaming && facts.dead_letters == 0 {
            return Ok(Vec::new());
        }
        let settings = &self.config.postgres;
        let database = Database::connect(&self.connector).await?.with_deadline(settings.timeout);
        let Some(admin) =
            DeadLetterAdmin::open(&database, &settings.schema, &self.config.name).await?
        else {
            return Ok(Vec::new());
        };
        admin.list(&Filter { closed: Some(false), ..Filter::default() }, Some(MAX_LETTERS)).await
    }

    async fn run_traces(&self, mut jobs: mpsc::Receiver<Job>) {
        while let Some(Job { target, answer, permit }) = jobs.recv().await {
            let query = Query { max_records: MAX_RECORDS_TRACED, ..Query::new(target) };
            let traces = within_deadline(trace::find(&self.config, &query)).await;
            drop(permit);
            let _ = answer.send(traces);
        }
    }
}
