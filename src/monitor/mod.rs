//! Watching the relay from a thread of its own, which neither slows the relay nor waits for it.

mod slot;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::config::Config;
use crate::model::Fault;
use crate::postgres::connect::Connector;
use crate::telemetry::Status;
use crate::telemetry::otlp::Exporter;

const PULSE: Duration = Duration::from_secs(1);
/// How long the last spans may hold up the exit.
const LAST_SPANS_DEADLINE: Duration = Duration::from_secs(1);

/// All that can be asked about a running relay.
pub struct Monitor {
    pub config: Config,
    pub status: Arc<Status>,
    connector: Connector,
}

/// The monitor's thread, which ends when this is dropped.
pub struct Running {
    pub status: Arc<Status>,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Monitor {
    /// Call it on the relay's thread. `serve` runs on the new one, if `http.listen` is set.
    pub fn start<F: Future<Output = ()> + Send + 'static>(
        config: &Config,
        serve: impl FnOnce(std::net::SocketAddr, Arc<Monitor>) -> F,
    ) -> Result<Running, Fault> {
        let (exporter, status) = match &config.otlp {
            Some(otlp) => Exporter::with_status(otlp, &config.name).map(|(e, s)| (Some(e), s))?,
            None => (None, Arc::default()),
        };
        let connector = Connector::new(&config.postgres, &config.name)?;
        let failed = |error| Fault::failed(format!("cannot start the monitor's thread: {error}"));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        if let Some(address) = config.http_listen {
            let monitor =
                Arc::new(Monitor { config: config.clone(), status: status.clone(), connector });
            runtime.spawn(slot::keep_reading(monitor.clone()));
            runtime.spawn(serve(address, monitor));
            tokio::spawn(keep_pulse(status.clone()));
        }
        let ((stop, stopping), (done, stopped)) = (oneshot::channel(), oneshot::channel());
        let work = move || {
            match exporter {
                Some(exporter) => runtime.block_on(exporter.run(stopping)),
                None => drop(runtime.block_on(stopping)),
            }
            drop(done);
            runtime.shutdown_background();
        };
        std::thread::Builder::new().name("monitor".into()).spawn(work).map_err(failed)?;
        Ok(Running { status, stop, stopped })
    }
}

impl Running {
    pub async fn finish(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(LAST_SPANS_DEADLINE, self.stopped).await;
    }
}

async fn keep_pulse(status: Arc<Status>) {
    loop {
        status.pulse();
        tokio::time::sleep(PULSE).await;
    }
}
