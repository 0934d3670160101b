//! Runs one costly query at a time on the monitor's thread, and turns other callers away meanwhile.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::query_cache::within_deadline;
use crate::model::Fault;

type Job<Q, A> = (Q, oneshot::Sender<Result<A, Fault>>, OwnedSemaphorePermit);

pub struct OneAtATime<Q, A> {
    permit: Arc<Semaphore>,
    jobs: mpsc::Sender<Job<Q, A>>,
    queue: Mutex<mpsc::Receiver<Job<Q, A>>>,
}

impl<Q, A> Default for OneAtATime<Q, A> {
    fn default() -> Self {
        let (jobs, queue) = mpsc::channel(1);
        OneAtATime { permit: Arc::new(Semaphore::new(1)), jobs, queue: Mutex::new(queue) }
    }
}

impl<Q, A> OneAtATime<Q, A> {
    /// `None` if another query is running. A query runs to its end even if its caller has gone.
    pub async fn ask(&self, query: Q) -> Option<Result<A, Fault>> {
        let permit = self.permit.clone().try_acquire_owned().ok()?;
        let (answer, answered) = oneshot::channel();
        self.jobs.try_send((query, answer, permit)).ok()?;
        answered.await.ok()
    }

    pub async fn serve_requests(&self, run: impl AsyncFn(Q) -> Result<A, Fault>) {
        let mut queue = self.queue.lock().await;
        while let Some((query, answer, permit)) = queue.recv().await {
            let outcome = within_deadline(run(query)).await;
            drop(permit);
            let _ = answer.send(outcome);
        }
    }
}
