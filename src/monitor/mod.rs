//! Monitors the relay from a separate thread, which neither slows the relay nor waits for it.

pub mod history;
mod queries;
mod query_cache;
mod slot;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use history::History;
use queries::{Job, TraceRunner, fetch_groups, fetch_letters, keep_groups_fresh, run_traces};
use query_cache::QueryCache;
use tokio::sync::{mpsc, oneshot};
use tokio::task::LocalSet;

use crate::config::Config;
use crate::dead_letters::Summary;
use crate::inspect::consumer_groups::GroupLag;
use crate::model::Fault;
use crate::postgres::connect::Connector;
use crate::telemetry::otlp::Exporter;
use crate::telemetry::{ConsumerLag, Status};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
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
    /// The oldest open dead letters.
    pub letters: QueryCache<Vec<Summary>>,
    pub traces: TraceRunner,
    connector: Connector,
}

/// A handle to the monitor's thread, which ends when this is dropped.
pub struct MonitorHandle {
    pub status: Arc<Status>,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Monitor {
    /// Starts the monitor's thread. Call it on the relay's thread. `serve` runs on the new one, if
    /// `http.listen` is set.
    pub fn start<F: Future + 'static>(
        config: &Config,
        serve: fn(SocketAddr, Arc<Monitor>) -> F,
    ) -> Result<MonitorHandle, Fault> {
        let (exporter, status) = match &config.otlp {
            Some(otlp) => Exporter::with_status(otlp, &config.name).map(|(e, s)| (Some(e), s))?,
            None => (None, Arc::default()),
        };
        let (traces, trace_jobs) = TraceRunner::new();
        let monitor = Arc::new(Monitor {
            config: config.clone(),
            status: status.clone(),
            history: History::default(),
            groups: QueryCache::default(),
            letters: QueryCache::default(),
            traces,
            connector: Connector::new(&config.postgres, &config.name)?,
        });
        let failed = |error| Fault::failed(format!("cannot start the monitor's thread: {error}"));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let ((stop, stopping), (done, stopped)) = (oneshot::channel(), oneshot::channel());
        let work = move || {
            let tasks = LocalSet::new();
            if let Some(address) = monitor.config.http_listen {
                let [for_slot, for_history] = [monitor.clone(), monitor.clone()];
                tasks.spawn_local(serve(address, monitor.clone()));
                tasks.spawn_local(async move {
                    slot::keep_reading(
                        &for_slot.config.postgres,
                        &for_slot.connector,
                        &for_slot.status,
                    )
                    .await
                });
                tasks.spawn_local(async move {
                    for_history.history.record_samples(&for_history.status).await
                });
                tasks.spawn_local(async move { monitor.serve_queries(trace_jobs).await });
            }
            match exporter {
                Some(exporter) => tasks.block_on(&runtime, exporter.run(stopping)),
                None => drop(tasks.block_on(&runtime, stopping)),
            }
            drop(done);
            drop(tasks);
            runtime.shutdown_background();
        };
        std::thread::Builder::new().name("monitor".into()).spawn(work).map_err(failed)?;
        tokio::spawn(send_heartbeats(status.clone()));
        Ok(MonitorHandle { status, stop, stopped })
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

    async fn serve_queries(&self, traces: mpsc::Receiver<Job>) {
        let Monitor { config, status, groups, letters, connector, .. } = self;
        tokio::join!(
            groups.serve_requests(async |kept| fetch_groups(config, kept).await),
            letters
                .serve_requests(async |_: &mut ()| fetch_letters(config, status, connector).await),
            keep_groups_fresh(config, status, groups),
            run_traces(config, traces),
        );
    }
}

impl MonitorHandle {
    pub async fn finish(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(LAST_SPANS_DEADLINE, self.stopped).await;
    }
}

async fn send_heartbeats(status: Arc<Status>) {
    loop {
        status.heartbeat();
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}
