//! The HTTP listener. It limits its connections, since the relay needs file descriptors too.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// At the limit a new connection closes the oldest, so that idle ones cannot lock out a probe.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_HEAD_BYTES: usize = 32 << 10;
const BIND_RETRY: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub async fn serve(address: SocketAddr, routes: Router) {
    let listener = bind(address).await;
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let connection = http1::Builder::new()
            .max_buf_size(MAX_REQUEST_HEAD_BYTES)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        connections.push_back(tokio::spawn(connection));
    }
}

/// Retries until the bind succeeds. A port in use must not stop the relay, since a standby on the
/// same host finds it taken.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut has_warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) if !std::mem::replace(&mut has_warned, true) => tracing::warn!(
                "cannot serve probes and metrics on {address} yet: {error}. Fix: free the port, or change http.listen"
            ),
            Err(_) => {}
        }
        tokio::time::sleep(BIND_RETRY).await;
    }
}
