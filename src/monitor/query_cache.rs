//! Caches the result of a costly query for a few seconds, so that concurrent requests share it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::model::{Fault, Side};

const QUERY_DEADLINE: Duration = Duration::from_secs(30);
const MAX_AGE: Duration = Duration::from_secs(5);
/// After this long without a request, the client that is kept between fetches is dropped.
const IDLE: Duration = Duration::from_secs(60);

type Answer<T> = Arc<Result<T, Fault>>;

pub struct QueryCache<T> {
    wanted: Notify,
    latest: watch::Sender<Option<(Instant, Answer<T>)>>,
}

impl<T> Default for QueryCache<T> {
    fn default() -> Self {
        QueryCache { wanted: Notify::new(), latest: watch::Sender::new(None) }
    }
}

impl<T> QueryCache<T> {
    /// Returns the last result, if it is younger than `age`.
    pub fn newer_than(&self, age: Duration) -> Option<Answer<T>> {
        self.latest.borrow().clone().filter(|(at, _)| at.elapsed() < age).map(|(_, answer)| answer)
    }

    /// Returns a fresh result, and triggers a fetch if there is none. Cancelling the call does not
    /// cancel the fetch, so repeated calls start no further ones.
    pub async fn ask(&self) -> Answer<T> {
        let mut updates = self.latest.subscribe();
        loop {
            if let Some(answer) = self.newer_than(MAX_AGE) {
                return answer;
            }
            self.wanted.notify_one();
            let _ = updates.changed().await;
        }
    }

    /// Runs `fetch` on request, forever. `Kept` holds a client that is reused while requests come.
    pub async fn serve_requests<Kept: Default>(
        &self,
        fetch: impl AsyncFn(&mut Kept) -> Result<T, Fault>,
    ) {
        let mut kept = Kept::default();
        loop {
            if timeout(IDLE, self.wanted.notified()).await.is_err() {
                kept = Kept::default();
            } else if self.newer_than(MAX_AGE).is_none() {
                let answer = Arc::new(within_deadline(fetch(&mut kept)).await);
                self.latest.send_replace(Some((Instant::now(), answer)));
            }
        }
    }
}

pub(super) async fn within_deadline<T>(
    query: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    tokio::time::timeout(QUERY_DEADLINE, query).await.unwrap_or_else(|_| {
        Err(Fault::wait(
            Side::Other,
            format!("there was no answer in {} s", QUERY_DEADLINE.as_secs()),
        ))
    })
}
