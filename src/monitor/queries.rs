//! The monitor's queries to PostgreSQL and Kafka: consumer groups, dead letters and traces.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::query_cache::{QueryCache, within_deadline};
use crate::catalog::with_matched_outboxes;
use crate::config::Config;
use crate::dead_letters::{DeadLetterAdmin, Filter, Summary};
use crate::inspect::KafkaView;
use crate::inspect::consumer_groups::{self, GroupLag};
use crate::inspect::trace::{self, Query, Trace, TraceTarget};
use crate::kafka::Observer;
use crate::model::Fault;
use crate::postgres::Database;
use crate::postgres::connect::Connector;
use crate::telemetry::{State, Status};

/// The maximum number of pairs of a group and a topic. Those with the largest lag are kept.
const MAX_LAGS: usize = 500;
const LAG_INTERVAL: Duration = Duration::from_secs(10);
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

pub(super) async fn keep_groups_fresh(
    config: &Config,
    status: &Status,
    groups: &QueryCache<Vec<GroupLag>>,
) {
    if !config.consumer_lag_metric {
        return;
    }
    loop {
        if status.facts().state != State::Standby {
            groups.ask().await;
        }
        tokio::time::sleep(LAG_INTERVAL).await;
    }
}

pub(super) async fn fetch_groups(
    config: &Config,
    kept: &mut Option<Observer>,
) -> Result<Vec<GroupLag>, Fault> {
    let observer = kept.take().map_or_else(|| Observer::new(&config.kafka), Ok)?;
    let view = KafkaView::with_observer(config, observer).await?;
    let mut lags = consumer_groups::lags(&view.observer, &view.event_topics()).await?;
    *kept = Some(view.observer);
    lags.sort_by_key(|it| Reverse(it.lag));
    lags.truncate(MAX_LAGS);
    Ok(lags)
}

pub(super) async fn fetch_letters(
    config: &Config,
    status: &Status,
    connector: &Connector,
) -> Result<Vec<Summary>, Fault> {
    let facts = status.facts();
    if facts.state == State::Streaming && facts.dead_letters == 0 {
        return Ok(Vec::new());
    }
    let settings = &config.postgres;
    let database = Database::connect(connector).await?.with_deadline(settings.timeout);
    let Some(admin) = DeadLetterAdmin::open(&database, &settings.schema, &config.name).await?
    else {
        return Ok(Vec::new());
    };
    admin.list(&Filter { closed: Some(false), ..Filter::default() }, Some(MAX_LETTERS)).await
}

pub(super) async fn run_traces(config: &Config, mut jobs: mpsc::Receiver<Job>) {
    while let Some(Job { target, answer, permit }) = jobs.recv().await {
        let query = Query { max_records: MAX_RECORDS_TRACED, ..Query::new(target) };
        let find = async { trace::find(&with_matched_outboxes(config).await?, &query).await };
        let traces = within_deadline(find).await;
        drop(permit);
        let _ = answer.send(traces);
    }
}
