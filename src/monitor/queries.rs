//! The monitor's queries to PostgreSQL and Kafka: consumer groups, dead letters and traces.

use std::cmp::Reverse;
use std::time::Duration;

use super::query_cache::QueryCache;
use crate::catalog::with_matched_outboxes;
use crate::config::Config;
use crate::dead_letters::causes::{self, Cause};
use crate::dead_letters::{DeadLetterQuery, Filter, Summary, with_letters};
use crate::inspect::KafkaView;
use crate::inspect::consumer_groups::{self, GroupLag};
use crate::inspect::trace::{self, Query, Trace, TraceTarget};
use crate::kafka::Observer;
use crate::model::Fault;
use crate::postgres::connect::Connector;
use crate::telemetry::{State, Status};

/// The maximum number of pairs of a group and a topic. Those with the largest lag are kept.
const MAX_LAGS: usize = 500;
const LAG_INTERVAL: Duration = Duration::from_secs(10);
const MAX_CAUSES: i64 = 20;
pub const PAGE_LETTERS: i64 = 20;

/// The open dead letters.
#[derive(Default)]
pub struct Letters {
    pub open: i64,
    pub held: i64,
    pub held_keys: i64,
    /// The largest groups, and the number of all.
    pub causes: (Vec<Cause>, i64),
    pub oldest: Vec<Summary>,
}

pub struct LetterPage {
    pub cause: i64,
    /// From 0.
    pub number: u32,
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
    view.observer.forget_errors();
    *kept = Some(view.observer);
    lags.sort_by_key(|it| Reverse(it.lag));
    lags.truncate(MAX_LAGS);
    Ok(lags)
}

pub(super) async fn fetch_letters(
    config: &Config,
    status: &Status,
    connector: &Connector,
) -> Result<Letters, Fault> {
    let facts = status.facts();
    if facts.state == State::Streaming && facts.dead_letters == 0 {
        return Ok(Letters::default());
    }
    with_letters(config, connector, async |database, admin| {
        let (open, held) = DeadLetterQuery::count_open(database, config).await?;
        Ok(Letters {
            open,
            held,
            held_keys: causes::held_keys(admin, 1).await?.1,
            causes: causes::largest(admin, MAX_CAUSES).await?,
            oldest: admin
                .list(&Filter { closed: Some(false), ..Filter::default() }, Some(PAGE_LETTERS))
                .await?,
        })
    })
    .await
}

pub(super) async fn fetch_letter_page(
    config: &Config,
    connector: &Connector,
    page: LetterPage,
) -> Result<Vec<Summary>, Fault> {
    let offset = i64::from(page.number) * PAGE_LETTERS;
    with_letters(config, connector, async |_, admin| {
        causes::letters_of(admin, page.cause, offset, PAGE_LETTERS).await
    })
    .await
}

pub(super) async fn fetch_traces(
    config: &Config,
    target: TraceTarget,
) -> Result<Vec<Trace>, Fault> {
    trace::find(&with_matched_outboxes(config).await?, &Query::new(target)).await
}
