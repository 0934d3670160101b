//! The leader's requests that are under way: at most one of each kind.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::lookups::Lookups;
use crate::item::{Answer, Request};
use crate::model::Fault;
use crate::ports::Env;

/// No item moves during a request of the first three kinds, so each answer finds the components as
/// its request left them.
#[derive(Clone, Copy)]
enum Kind {
    /// The dead-letter table takes one request at a time, so that its writes stay in order.
    Letters,
    Lease,
    /// Anything else that an item waits for.
    Item,
    Chunk,
    Slot,
    Pause,
    SecondProducer,
    CatalogScan,
    TopicPoll,
}

pub struct Requests<'a, E: Env> {
    lookups: &'a Lookups<'a, E>,
    under_way: [Option<LocalBoxFuture<'a, Result<Answer, Fault>>>; Kind::TopicPoll as usize + 1],
}

impl<'a, E: Env> Requests<'a, E> {
    pub fn new(lookups: &'a Lookups<'a, E>) -> Self {
        Requests { lookups, under_way: Default::default() }
    }

    /// Does nothing while a request of this kind is under way.
    pub fn start(&mut self, request: Request) {
        let kind = match request {
            Request::Letters(_) => Kind::Letters,
            Request::Lease => Kind::Lease,
            Request::Slot { .. } => Kind::Slot,
            Request::Pause => Kind::Pause,
            Request::Chunk(_) => Kind::Chunk,
            Request::SecondProducer => Kind::SecondProducer,
            Request::CatalogScan(_) => Kind::CatalogScan,
            Request::TopicPoll(_) => Kind::TopicPoll,
            _ => Kind::Item,
        };
        self.under_way[kind as usize]
            .get_or_insert_with(|| self.lookups.answer(request).boxed_local());
    }

    pub fn blocks_items(&self) -> bool {
        self.under_way[..=Kind::Item as usize].iter().any(Option::is_some)
    }

    /// Drops the requests that a last checkpoint does not depend on.
    pub fn wind_down(&mut self) {
        self.under_way[Kind::Item as usize..].fill_with(|| None);
    }

    /// Waits for any request to be answered. Cancel-safe.
    pub async fn answer(&mut self) -> Result<Answer, Fault> {
        poll_fn(|context| {
            for request in &mut self.under_way {
                if let Some(Poll::Ready(answer)) = request.as_mut().map(|it| it.poll_unpin(context))
                {
                    *request = None;
                    return Poll::Ready(answer);
                }
            }
            Poll::Pending
        })
        .await
    }
}
