//! The relay's status, read from PostgreSQL and Kafka. The relay need not be running.

mod sample;

use std::time::Duration;

use serde::Serialize;
use strum::VariantArray;

pub use self::sample::Rates;
use self::sample::{KafkaSample, PostgresSample};
use super::consumer_groups::{self, GroupLag};
use super::{KafkaView, Part, Unseen, now_ms, time_text, value_or_unseen};
use crate::config::Config;
use crate::kafka::Observer;
use crate::model::{Checkpoint, Delivery, Fault, Gap, Pause, PendingSnapshot, SuspendedTable};
use crate::postgres::connect::Connector;
use crate::postgres::presence::{self, Process};
use crate::postgres::{Database, Holder};
use crate::telemetry::State;

/// Rates are measured over at least this long.
const SAMPLING_TIME: Duration = Duration::from_secs(1);
/// A leader that stored a checkpoint this recently counts as running.
const RECENT_CHECKPOINT_MS: i64 = 5000;
pub const STOPPED_EFFECT: &str =
    "Nothing is published. The slot, if there is one, makes PostgreSQL keep all new WAL.";
pub const STOPPED_FIX: &str = "the end of its log says why it stopped; `postrider run` starts it";

/// A field is `None` if it could not be read, or does not apply.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub relay: String,
    pub state: String,
    pub reason: Option<String>,
    /// What the state means for events.
    pub effect: String,
    pub fix: Option<String>,
    pub pause: Option<Pause>,
    pub leader: Option<Leader>,
    pub processes: Vec<Process>,
    pub slot: String,
    /// PostgreSQL's `wal_status`, or `absent`.
    pub slot_status: Option<String>,
    pub slot_lag_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub retained_wal_bytes: Option<u64>,
    pub safe_wal_bytes: Option<i64>,
    pub rates: Rates,
    pub drain_seconds: Option<f64>,
    /// The number of open dead letters, including held ones.
    pub dead_letters: Option<i64>,
    pub held: Option<i64>,
    pub checkpoint: Option<CheckpointSummary>,
    pub snapshots: Option<Vec<PendingSnapshot>>,
    pub gaps: Option<Vec<GapSummary>>,
    pub suspended_tables: Option<Vec<SuspendedTable>>,
    pub stale_keys: Option<Vec<StaleKeysSummary>>,
    pub consumer_groups: Option<Vec<GroupLag>>,
    pub unseen: Vec<Unseen>,
}

/// The process that holds the slot, which need not be Postrider.
#[derive(Clone, Debug, Serialize)]
pub struct Leader {
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub address: Option<String>,
    pub application_name: String,
    pub server_pid: i32,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckpointSummary {
    pub lsn: String,
    pub term: u64,
    pub delivery: Delivery,
    pub written_at: Option<String>,
}

/// Rows that may be missing from Kafka.
#[derive(Clone, Debug, Serialize)]
pub struct GapSummary {
    pub table: String,
    pub reason: String,
    pub fix: String,
    /// `None` while rows are still being left out.
    pub closed_at: Option<String>,
}

impl GapSummary {
    fn of(gap: &Gap) -> GapSummary {
        let Gap { table, reason, fix, closed } = gap.clone();
        GapSummary { table, reason, fix, closed_at: closed.and_then(|it| time_text(it.time_ms)) }
    }
}

/// A table whose topic may have keys that belong to no row.
#[derive(Clone, Debug, Serialize)]
pub struct StaleKeysSummary {
    pub table: String,
    pub reason: String,
}

/// Produces successive reports over the same connections. Rates are measured since the last one.
pub struct Reporter<'a> {
    config: &'a Config,
    connector: Connector,
    database: Option<Database>,
    observer: Option<Observer>,
    last_postgres: Option<PostgresSample>,
    last_kafka: Option<KafkaSample>,
}

/// What a report reads from Kafka, apart from the event topics' offsets.
#[derive(Default)]
struct KafkaFacts {
    checkpoint: Option<Checkpoint>,
    written_ms: Option<i64>,
    groups: Option<Vec<GroupLag>>,
}

impl<'a> Reporter<'a> {
    /// Fails only on a wrong configuration.
    pub fn new(config: &'a Config) -> Result<Self, Fault> {
        let connector = Connector::new(&config.postgres, &config.name)?;
        Ok(Reporter {
            config,
            connector,
            database: None,
            observer: None,
            last_postgres: None,
            last_kafka: None,
        })
    }

    /// Produces a report. The first call takes a second, to measure rates.
    pub async fn report(&mut self) -> Report {
        let Reporter { config, connector, database, observer, last_postgres, last_kafka } = self;
        let (mut unseen, mut kafka_unseen) = (Vec::new(), Vec::new());
        let (postgres, kafka) = tokio::join!(
            sample_postgres(config, connector, database, last_postgres),
            sample_kafka(config, observer, last_kafka, &mut kafka_unseen),
        );
        let postgres = value_or_unseen(Part::Postgres, postgres, &mut unseen);
        let kafka = value_or_unseen(Part::Kafka, kafka, &mut unseen);
        unseen.append(&mut kafka_unseen);

        let mut report = Report {
            relay: config.name.clone(),
            slot: config.postgres.slot.clone(),
            unseen,
            ..Report::default()
        };
        let (sample, facts) =
            kafka.map_or_else(Default::default, |(sample, facts)| (Some(sample), facts));
        if let (Some(then), Some(now)) = (&*last_kafka, &sample) {
            report.rates.records_out = now.records_per_second_since(then);
        }
        if let Some(now) = &postgres {
            report.take_postgres(last_postgres.as_ref(), now);
        }
        report.derive_state(postgres.as_ref(), &facts);
        let state = State::VARIANTS.iter().find(|state| state.name() == report.state);
        report.effect = state.map_or(STOPPED_EFFECT, |state| state.effect()).into();
        report.consumer_groups = facts.groups;
        report.snapshots = facts.checkpoint.as_ref().map(|it| it.pending_snapshots().collect());
        report.gaps = (facts.checkpoint.as_ref())
            .map(|it| it.unpublished.reported_gaps(now_ms()).map(GapSummary::of).collect());
        report.suspended_tables =
            facts.checkpoint.as_ref().map(|it| it.suspended_tables().collect());
        report.stale_keys = facts.checkpoint.as_ref().map(|checkpoint| {
            let tables = checkpoint.stale_keys();
            tables
                .map(|(table, it)| StaleKeysSummary {
                    table: table.clone(),
                    reason: format!("it {}", it.reason),
                })
                .collect()
        });
        report.checkpoint = facts.checkpoint.map(|checkpoint| CheckpointSummary {
            lsn: checkpoint.position.lsn.to_string(),
            term: checkpoint.term,
            delivery: checkpoint.delivery,
            written_at: facts.written_ms.and_then(time_text),
        });
        (*last_postgres, *last_kafka) = (postgres, sample);
        report
    }
}

async fn sample_postgres(
    config: &Config,
    connector: &Connector,
    kept: &mut Option<Database>,
    last: &mut Option<PostgresSample>,
) -> Result<PostgresSample, Fault> {
    let database = match kept.take() {
        Some(database) => database,
        None => Database::connect(connector).await?.with_deadline(config.postgres.timeout),
    };
    if last.is_none() {
        *last = Some(PostgresSample::take(config, &database).await?);
        tokio::time::sleep(SAMPLING_TIME).await;
    }
    let sample = PostgresSample::take(config, &database).await?;
    // A broken connection to the replica is replaced only with the primary's.
    *kept = sample.slot.is_ok().then_some(database);
    Ok(sample)
}

async fn sample_kafka(
    config: &Config,
    kept: &mut Option<Observer>,
    last: &mut Option<KafkaSample>,
    unseen: &mut Vec<Unseen>,
) -> Result<(KafkaSample, KafkaFacts), Fault> {
    let observer = kept.take().map_or_else(|| Observer::new(&config.kafka), Ok)?;
    let view = KafkaView::with_observer(config, observer).await?;
    let topics = view.event_topics();
    let first = match last {
        Some(sample) => sample.at,
        None => last.insert(KafkaSample::take(&view.observer, &topics).await?).at,
    };
    let checkpoint = view.checkpoint().await?.filter(|it| it.relay == config.name);
    let groups = consumer_groups::lags(&view.observer, &topics).await;
    let groups = value_or_unseen(Part::ConsumerGroups, groups, unseen);
    tokio::time::sleep(SAMPLING_TIME.saturating_sub(first.elapsed())).await;
    let sample = KafkaSample::take(&view.observer, &topics).await?;
    let written_ms = view.checkpoint_written_ms().await?.filter(|_| checkpoint.is_some());
    view.observer.forget_errors();
    *kept = Some(view.observer);
    Ok((sample, KafkaFacts { checkpoint, written_ms, groups }))
}

impl Report {
    fn take_postgres(&mut self, then: Option<&PostgresSample>, now: &PostgresSample) {
        (self.processes, self.pause) = (now.processes.clone(), now.pause.clone());
        match &now.letters {
            Ok((open, held)) => (self.dead_letters, self.held) = (Some(*open), Some(*held)),
            Err(fault) => self.unseen.push(Unseen::new(Part::DeadLetters, fault)),
        }
        match &now.slot {
            Ok(slot) => {
                self.slot_status =
                    Some(slot.as_ref().map_or("absent", |it| &it.wal_status).to_owned())
            }
            Err(fault) => self.unseen.push(Unseen::new(Part::Postgres, fault)),
        }
        if let Some(then) = then {
            self.rates = Rates { records_out: self.rates.records_out, ..now.rates_since(then) };
        }
        let Some(slot) = now.found_slot() else { return };
        self.slot_lag_bytes = Some(slot.lag_bytes());
        (self.retained_wal_bytes, self.safe_wal_bytes) = (slot.retained_bytes, slot.safe_bytes);
        self.drain_seconds = drain_seconds(slot.lag_bytes(), &self.rates);
    }

    /// Sets the state, the leader and the lag in seconds.
    fn derive_state(&mut self, postgres: Option<&PostgresSample>, kafka: &KafkaFacts) {
        let age_ms = kafka.written_ms.map(|written| (now_ms() - written).max(0));
        let is_snapshotting = kafka.checkpoint.as_ref().is_some_and(|it| it.is_snapshotting());
        let flowing = if is_snapshotting { State::Snapshotting } else { State::Streaming };
        let Some(postgres) = postgres else {
            if age_ms.is_some_and(|age| age < RECENT_CHECKPOINT_MS) {
                return self.set_state(
                    flowing,
                    "going by its last checkpoint, since PostgreSQL was not seen",
                );
            }
            return self.set_state(
                State::Waiting,
                "PostgreSQL was not seen; the relay waits for it, unless it is stopped",
            );
        };
        let holder = postgres.found_slot().and_then(|slot| slot.holder.as_ref());
        let leader = presence::leader(&postgres.processes).filter(|_| holder.is_some());
        let representative = leader.or(worst(&postgres.processes));
        let leader = leader.filter(|_| postgres.foreign_reader.is_none());
        self.leader = holder.map(|holder| Leader::of(holder, leader));
        let is_ours = holder.is_some() && postgres.foreign_reader.is_none();
        match representative {
            Some(process)
                if postgres.slot.is_ok()
                    && holder.is_none()
                    && postgres.pause.is_none()
                    && process.is_in(&WITH_A_LEADER) =>
            {
                self.set_state(State::Starting, "no process holds the slot at this moment");
            }
            Some(process) => {
                self.state = process.state.clone();
                (self.reason, self.fix) =
                    (process.details.reason.clone(), process.details.fix.clone());
            }
            None if is_ours => self.state = flowing.name().to_owned(),
            None => {
                self.state = "stopped".to_owned();
                let fault = postgres.foreign_reader.clone();
                self.fix =
                    fault.as_ref().and_then(|it| it.fix.clone()).or(Some(STOPPED_FIX.into()));
                self.reason = fault.map(|fault| Fault { fix: None, ..fault }.to_string());
            }
        }
        if self.state == flowing.name() && self.unseen.iter().any(|it| it.part == Part::Kafka) {
            // An idle relay takes some seconds to notice an outage.
            self.set_state(
                State::Waiting,
                "Kafka was not seen from here, though the relay has not reported an outage",
            );
        }
        let own_lag = representative
            .filter(|it| !it.is_in(&[State::Standby]))
            .and_then(|it| it.details.lag_seconds);
        self.lag_seconds = match self.slot_lag_bytes {
            Some(0) if !is_snapshotting => Some(0.0),
            Some(_) => own_lag.or(age_ms.map(|age| (age / 100) as f64 / 10.0)),
            None => None,
        };
    }

    fn set_state(&mut self, state: State, reason: &str) {
        (self.state, self.reason) = (state.name().to_owned(), Some(reason.to_owned()));
    }
}

const WITH_A_LEADER: [State; 4] =
    [State::Streaming, State::Snapshotting, State::Paused, State::Standby];

fn worst(processes: &[Process]) -> Option<&Process> {
    use State::*;
    let ranks = [Blocked, Waiting, Starting, Paused, Snapshotting, Streaming, Standby];
    presence::first_of(processes, &ranks).or(processes.first())
}

impl Leader {
    fn of(holder: &Holder, process: Option<&Process>) -> Leader {
        Leader {
            host: process.and_then(|it| it.details.host.clone()),
            pid: process.and_then(|it| it.details.pid),
            address: holder.address.clone(),
            application_name: holder.application_name.clone(),
            server_pid: holder.process_id,
        }
    }
}

/// Estimates the time to catch up. `None` while the backlog is not shrinking.
fn drain_seconds(lag_bytes: u64, rates: &Rates) -> Option<f64> {
    if lag_bytes == 0 {
        return Some(0.0);
    }
    let gain = rates.wal_bytes_out? - rates.wal_bytes_in?;
    (gain > 0.0).then(|| (lag_bytes as f64 / gain * 10.0).ceil() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_drains_at_the_difference_of_the_rates() {
        let rates = |into, out| Rates {
            wal_bytes_in: Some(into),
            wal_bytes_out: Some(out),
            ..Rates::default()
        };
        assert_eq!(drain_seconds(9000, &rates(100.0, 400.0)), Some(30.0));
        assert_eq!(drain_seconds(9000, &rates(400.0, 400.0)), None);
        assert_eq!(drain_seconds(0, &rates(400.0, 0.0)), Some(0.0));
    }
}
