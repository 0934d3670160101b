//! The status as Prometheus metrics. docs/reference/metrics.md is written from their help.

use std::time::Instant;

use strum::VariantArray;

use super::families::{Families, MetricWriter};
use super::status::{SlotUsage, StatusData};
use super::{State, Status, now_ms};
use crate::config::Config;
use crate::model::{BadKind, Side, printable};

/// How far one consumer group is behind on one topic.
pub struct ConsumerLag {
    pub group: String,
    pub topic: String,
    pub records: i64,
}

/// The answer to one scrape.
pub struct Metrics {
    families: Families,
    has_relay_label: bool,
}

impl Metrics {
    pub fn new(has_relay_label: bool) -> Metrics {
        Metrics { families: Families::default(), has_relay_label }
    }

    pub fn add_relay(&mut self, status: &Status, config: &Config, consumer_lags: Vec<ConsumerLag>) {
        let scrape = Scrape {
            facts: status.facts(),
            config,
            has_spans: status.spans.is_some(),
            consumer_lags,
        };
        let writer = &mut self.families.writer(self.has_relay_label.then_some(&config.name));
        scrape.state(writer);
        scrape.flow(writer);
        scrape.slot(writer);
        scrape.snapshots(writer);
        scrape.errors(writer);
        scrape.consumers(writer);
    }

    pub fn add_file(&mut self, file: &str, has_error: bool) {
        self.families.writer(None).gauges(
            "config_error",
            "With --config-dir: 1 for a file that cannot be applied, and otherwise 0",
            ["file"],
            [([file], has_error.into())],
        );
    }

    /// Renders them in Prometheus's text format.
    pub fn into_text(self) -> String {
        self.families.into_text()
    }
}

struct Scrape<'a> {
    facts: StatusData,
    config: &'a Config,
    has_spans: bool,
    consumer_lags: Vec<ConsumerLag>,
}

impl Scrape<'_> {
    fn state(&self, writer: &mut MetricWriter) {
        let facts = &self.facts;
        let delivery = serde_json::json!(self.config.delivery);
        let identity = [
            &*self.config.name,
            &self.config.postgres.slot,
            delivery.as_str().unwrap_or_default(),
            env!("CARGO_PKG_VERSION"),
        ];
        writer.gauges(
            "info",
            "Always 1. Join on it to group processes by relay",
            ["relay", "slot", "delivery", "version"],
            [(identity, 1.0)],
        );
        writer.gauges(
            "state",
            "1 for the current one of starting, snapshotting, streaming, standby, waiting, paused and blocked",
            ["state"],
            State::VARIANTS.iter().map(|&state| ([state.name()], f64::from(state == facts.state))),
        );
        let paused_ms =
            facts.pause.as_ref().map_or(0, |it| (now_ms() - it.since.as_millisecond()).max(1));
        writer.gauge(
            "pause_seconds",
            "How long ago `postrider pause` stopped the relay, or 0",
            paused_ms as f64 / 1000.0,
        );
        writer.gauge("leader", "1 while this process leads", facts.term.is_some().into());
        writer.counter(
            "leaderships",
            "Times that this process took the lead, as it also does after each recovery",
            facts.leaderships,
        )
    }

    fn flow(&self, writer: &mut MetricWriter) {
        let (facts, now) = (&self.facts, Instant::now());
        writer.counters(
            "published_events",
            "Events that Kafka has confirmed or committed, repeats included. Topics past 200 share the label (other)",
            ["topic"],
            facts.topics().map(|(topic, volume)| ([topic], volume.events)),
        );
        writer.counters(
            "published_bytes",
            "Bytes in the keys and values of those events, before compression",
            ["topic"],
            facts.topics().map(|(topic, volume)| ([topic], volume.bytes)),
        );
        writer.histogram(
            "latency_seconds",
            "From an event's commit in PostgreSQL to Kafka's confirmation, without snapshots and replays",
            &facts.counters.latencies,
        );
        writer.gauge(
            "oldest_unconfirmed_seconds",
            "The age of the oldest event that was read and is not confirmed, and at least a replica's delay. It is 0 until the process has read one",
            facts.flow.oldest_unconfirmed(now).as_secs_f64(),
        );
        writer.gauge(
            "stalled_seconds",
            "How long events have been unable to flow",
            facts.flow.stalled_for(now).as_secs_f64(),
        );
        let buffer = facts.buffer;
        writer.gauge("buffer_bytes", "Memory held by unconfirmed records", buffer.bytes as f64);
        writer.gauge(
            "buffer_limit_bytes",
            "The size of the buffer at which the relay stops reading",
            buffer.limit_bytes as f64,
        )
    }

    /// Gives no samples while the slot cannot be queried: a stale value would hide a filling disk.
    fn slot(&self, writer: &mut MetricWriter) {
        let mut gauge = |name, help, value: fn(SlotUsage) -> f64| {
            writer.gauges(name, help, [], self.facts.slot.map(|slot| ([], value(slot))));
        };
        gauge("slot_lag_bytes", "WAL past the slot's position, other tables' included", |slot| {
            slot.lag_bytes as f64
        });
        gauge("retained_wal_bytes", "WAL that PostgreSQL keeps for the slot", |slot| {
            slot.retained_bytes as f64
        });
        gauge(
            "safe_wal_bytes",
            "WAL that can be written before the slot may be lost: +Inf without max_slot_wal_keep_size",
            |slot| slot.safe_bytes.map_or(f64::INFINITY, |bytes| bytes as f64),
        )
    }

    fn snapshots(&self, writer: &mut MetricWriter) {
        let snapshots = &self.facts.snapshots;
        writer.gauge(
            "snapshots_pending",
            "Tables whose snapshot is not complete",
            snapshots.len() as f64,
        );
        let tables: Vec<_> = snapshots.iter().map(|it| printable(&it.table)).collect();
        let labelled = || tables.iter().map(|table| [table.as_str()]).zip(snapshots);
        writer.gauges(
            "snapshot_rows",
            "Rows that a table's pending snapshot has published",
            ["table"],
            labelled().map(|(table, it)| (table, it.rows as f64)),
        );
        writer.gauges(
            "snapshot_estimated_rows",
            "Rows that the table had when that snapshot began, if it has statistics",
            ["table"],
            labelled().filter_map(|(table, it)| Some((table, it.estimated_rows? as f64))),
        )
    }

    fn consumers(&self, writer: &mut MetricWriter) {
        writer.gauges(
            "consumer_lag_records",
            "With metrics.consumer_lag: offsets that a group has yet to commit, for the 500 pairs that are furthest behind. Transaction markers count too",
            ["group", "topic"],
            self.consumer_lags.iter().map(|it| ([&*it.group, &it.topic], it.records as f64)),
        )
    }

    fn errors(&self, writer: &mut MetricWriter) {
        let facts = &self.facts;
        writer.gauge(
            "dead_letters_open",
            "Open dead letters, held ones included",
            facts.dead_letters as f64,
        );
        writer.gauge(
            "dead_letters_limit",
            "Open dead letters at which the relay pauses",
            self.config.bad_events.max_open as f64,
        );
        writer.counters(
            "dead_letters",
            "Events that became dead letters",
            ["kind"],
            BadKind::VARIANTS.iter().map(|&kind| ([kind.name()], facts.counters.bad_events(kind))),
        );
        let gaps =
            Vec::from_iter(facts.gaps.iter().map(|(table, gap)| (printable(table), gap.closed)));
        writer.gauges(
            "gap_age_seconds",
            "The time since a table's last gap closed, for a week, or 0 while rows are still left out",
            ["table"],
            gaps.iter().map(|(table, closed)| {
                let age_ms = closed.map_or(0, |closed| (now_ms() - closed.time_ms).max(0));
                ([table.as_str()], age_ms as f64 / 1000.0)
            }),
        );
        let suspended =
            Vec::from_iter(facts.suspended_tables.iter().map(|it| printable(&it.table)));
        writer.gauges(
            "table_suspended",
            "1 for each table whose changes are not published until it is fixed",
            ["table"],
            suspended.iter().map(|table| ([table.as_str()], 1.0)),
        );
        let stale = Vec::from_iter(facts.stale_keys.iter().map(|(table, _)| printable(table)));
        writer.gauges(
            "table_stale_keys",
            "1 for each table whose topic may have keys that belong to no row",
            ["table"],
            stale.iter().map(|table| ([table.as_str()], 1.0)),
        );
        let waits = Side::VARIANTS.iter().map(<&str>::from).zip(facts.waits);
        let errors = waits.chain([("blocked", facts.blocks)]);
        writer.counters(
            "errors",
            "Times that the relay began waiting for postgres, kafka, registry, storage or other, or was blocked",
            ["kind"],
            errors.map(|(kind, count)| ([kind], count)),
        );
        writer.counter(
            "partition_count_changes",
            "Times that a topic was found with another number of partitions",
            facts.partition_changes,
        );
        let spans = [("exported", facts.spans_exported), ("dropped", facts.counters.spans_dropped)];
        let spans = spans.into_iter().filter(|_| self.has_spans);
        writer.counters(
            "spans",
            "With otlp.url: spans that were exported or dropped",
            ["outcome"],
            spans.map(|(outcome, count)| ([outcome], count)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRODUCTION: &str = "# Metrics

<!-- Generated from src/telemetry/metrics.rs. -->

Counters start at zero with each process. Only the leader counts events, dead letters, snapshots, gaps and tables.
The three metrics on WAL are absent while the slot cannot be measured. Ages are corrected for the database's clock.

";

    #[test]
    fn the_reference_is_current() {
        let mut metrics = Metrics::new(false);
        metrics.add_relay(&Status::default(), &crate::config::example(""), Vec::new());
        metrics.add_file("", false);
        let page = format!("{INTRODUCTION}{}", metrics.families.reference());
        expect_test::expect_file!["../../docs/reference/metrics.md"].assert_eq(&page);
    }
}
