//! Monitors the relay from a separate thread, which neither slows the relay nor waits for it.

pub mod history;
mod one_at_a_time;
pub mod queries;
mod query_cache;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use history::History;
use one_at_a_time::OneAtATime;
use queries::{
    LetterPage, Letters, fetch_groups, fetch_letter_page, fetch_letters, fetch_traces,
    keep_groups_fresh,
};
use query_cache::QueryCache;

use crate::config::Config;
use crate::dead_letters::Summary;
use crate::inspect::consumer_groups::GroupLag;
use crate::inspect::trace::{Trace, TraceTarget};
use crate::model::Fault;
use crate::postgres::connect::Connector;
use crate::telemetry::otlp::Exporter;
use crate::telemetry::{ConsumerLag, Status, Thread};

/// A lag that was measured longer ago than this is left out of the metrics.
const MAX_LAG_AGE: Duration = Duration::from_secs(30);
/// How long exporting the last spans may delay the exit.
const LAST_SPANS_DEADLINE: Duration = Duration::from_secs(1);

/// The data about a running relay that the HTTP routes serve.
pub struct Monitor {
    pub config: Config,
    pub status: Arc<Status>,
    pub history: History,
    pub groups: QueryCache<Vec<GroupLag>>,
    pub letters: QueryCache<Letters>,
    pub letter_pages: OneAtATime<LetterPage, Vec<Summary>>,
    pub traces: OneAtATime<TraceTarget, Vec<Trace>>,
    connector: Connector,
}

/// A handle to the monitor's thread, which ends when this is dropped.
pub struct MonitorHandle {
    pub monitor: Arc<Monitor>,
    thread: Thread,
}

impl Monitor {
    /// Starts the monitor's thread. Unless its data `is_served` over HTTP, it only exports spans.
    pub fn start(config: &Config, is_served: bool) -> Result<MonitorHandle, Fault> {
        let (exporter, status) = match &config.otlp {
            Some(otlp) => Exporter::with_status(otlp, &config.name).map(|(e, s)| (Some(e), s))?,
            None => (None, Arc::default()),
        };
        let monitor = Arc::new(Monitor {
            config: config.clone(),
            status,
            history: History::default(),
            groups: QueryCache::default(),
            letters: QueryCache::default(),
            letter_pages: OneAtATime::default(),
            traces: OneAtATime::default(),
            connector: Connector::new(&config.postgres, &config.name)?,
        });
        let own = monitor.clone();
        let thread = Thread::spawn("monitor", async move |mut stop| {
            if is_served {
                tokio::task::spawn_local(async move { own.watch().await });
            }
            let stopping = async move { drop(stop.wait_for(|stop| *stop).await) };
            match exporter {
                Some(exporter) => exporter.run(stopping).await,
                None => stopping.await,
            }
        })?;
        Ok(MonitorHandle { monitor, thread })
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

    async fn watch(&self) {
        let Monitor { config, status, history, groups, letters, connector, .. } = self;
        tokio::join!(
            slot::keep_reading(&config.postgres, connector, status),
            history.record_samples(status),
            groups.serve_requests(async |kept| fetch_groups(config, kept).await),
            letters
                .serve_requests(async |_: &mut ()| fetch_letters(config, status, connector).await),
            keep_groups_fresh(config, status, groups),
            self.letter_pages
                .serve_requests(async |page| fetch_letter_page(config, connector, page).await),
            self.traces.serve_requests(async |target| fetch_traces(config, target).await),
        );
    }
}

impl MonitorHandle {
    pub async fn finish(self) {
        let _ = tokio::time::timeout(LAST_SPANS_DEADLINE, self.thread.finish()).await;
    }
}
