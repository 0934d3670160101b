//! The workloads, their contenders and their numbers of rounds.

use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::debezium::Profile;
use crate::fixture::{DataSpec, Source};
use crate::harness::Delivery;
use crate::orders::ITEMS_IN_10_KB;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// Reads the slot and discards everything, which is the ceiling for any relay
    Reader,
    ExactlyOnce,
    AtLeastOnce,
    /// Exactly-once, while its metrics are scraped and its page is open.
    Watched,
    /// Debezium's outbox router with its defaults, and lz4
    DebeziumDefault,
    /// With large batches and a heap of 1 to 2 GB
    DebeziumThroughput,
    /// With no linger and a 1 ms poll
    DebeziumLatency,
}

/// The kind of program behind a contender.
pub enum Program {
    Reader,
    Postrider(Delivery),
    Debezium(Profile),
}

impl Contender {
    pub fn program(self) -> Program {
        match self {
            Self::Reader => Program::Reader,
            Self::ExactlyOnce | Self::Watched => Program::Postrider(Delivery::ExactlyOnce),
            Self::AtLeastOnce => Program::Postrider(Delivery::AtLeastOnce),
            Self::DebeziumDefault => Program::Debezium(Profile::Default),
            Self::DebeziumThroughput => Program::Debezium(Profile::Throughput),
            Self::DebeziumLatency => Program::Debezium(Profile::Latency),
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Reader => "Discarding reader",
            Self::ExactlyOnce => "Postrider, exactly-once",
            Self::AtLeastOnce => "Postrider, at-least-once",
            Self::Watched => "Postrider, watched",
            Self::DebeziumDefault => "Debezium, default",
            Self::DebeziumThroughput => "Debezium, for throughput",
            Self::DebeziumLatency => "Debezium, for latency",
        }
    }
}

/// In the order of a run: the headline figures first, and the longest last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// A backlog of --events one-row transactions, in a jsonb column
    Jsonb,
    /// The same in a json column, as are the others
    Json,
    /// Latency at this many events a second, after a lead-in of 2 s
    #[value(name = "steady-500")]
    #[serde(rename = "steady-500")]
    Steady500,
    /// From the launch to one event that waits in the slot
    Start,
    /// The json backlog, written as Protobuf
    Protobuf,
    /// The json backlog, checked against a JSON Schema
    JsonSchema,
    /// A table of ten columns: 60% inserts, 30% updates, 10% deletes
    Changes,
    /// The same with a hashed column, another topic and flat records
    Shaped,
    /// That table's first snapshot
    Snapshot,
    #[value(name = "steady-10")]
    #[serde(rename = "steady-10")]
    Steady10,
    #[value(name = "steady-100")]
    #[serde(rename = "steady-100")]
    Steady100,
    #[value(name = "steady-2000")]
    #[serde(rename = "steady-2000")]
    Steady2000,
    #[value(name = "steady-10000")]
    #[serde(rename = "steady-10000")]
    Steady10000,
    Idle,
    /// 30 relays in one process, each with a database, idle for 30 s
    ManyRelays,
    /// Transactions of 1,000 rows
    Batches,
    /// 50 types, for 200 topics of three partitions
    ManyTopics,
    /// Payloads of 10 kB
    Large,
    /// The broker is this many milliseconds away
    #[value(name = "far-20")]
    #[serde(rename = "far-20")]
    Far20,
    #[value(name = "far-20-one-partition")]
    #[serde(rename = "far-20-one-partition")]
    Far20OnePartition,
    #[value(name = "far-20-hot-key")]
    #[serde(rename = "far-20-hot-key")]
    Far20HotKey,
    #[value(name = "far-100")]
    #[serde(rename = "far-100")]
    Far100,
    #[value(name = "far-100-one-partition")]
    #[serde(rename = "far-100-one-partition")]
    Far100OnePartition,
    #[value(name = "far-100-hot-key")]
    #[serde(rename = "far-100-hot-key")]
    Far100HotKey,
    /// The first snapshot of 50 tables of ten rows, 20 ms away
    FarTables,
    /// A snapshot beside the stream
    Backfill,
    /// The same, 20 ms away
    FarBackfill,
    /// Another table's latency during that snapshot and after it
    BesideSnapshot,
    /// A first snapshot 20 ms away, with a TCP window of 256 KiB for each connection
    OneReader,
    FourReaders,
    /// One row of 300 MB, which becomes a dead letter
    HugeEvent,
    HugeText,
    HugeBytea,
    /// 2,000 tables in Avro: their snapshot, changes, and a minute in which only others write
    ManyTables,
    /// 1% of the events do not fit, each with a key of its own
    BadEvents,
    /// One transaction of --events rows, with the broker stopped for 20 s
    FrozenBroker,
    /// `audit`, where Kafka lacks 100 rows
    Audit,
    /// The peak memory of four dlq commands on 99,999 dead letters
    Letters,
    /// Ten times the json backlog. It needs about 12 GB in the temporary folder
    Tenfold,
    TenfoldSnapshot,
    TenfoldBackfill,
}

#[derive(Clone, Copy)]
pub enum Method {
    Drain {
        events: u32,
        freeze_broker: bool,
    },
    /// Events a second, which may be 0.
    Steady(u32),
    Start,
    ManyRelays,
    ManyTables,
    /// Stores a row of this many bytes as a dead letter.
    HugeRow(u32),
    /// Times another table's changes during a snapshot of this many rows.
    BesideSnapshot(u32),
    /// Audits this many rows.
    Audit(u32),
    /// Runs commands on this many dead letters.
    Letters(u32),
}

impl Workload {
    pub fn title(self) -> &'static str {
        match self {
            Self::Jsonb => "Backlog, jsonb",
            Self::Json => "Backlog, json",
            Self::Protobuf => "Backlog, as Protobuf",
            Self::JsonSchema => "Backlog, with JSON Schema",
            Self::Steady10 => "10 events a second",
            Self::Steady100 => "100 events a second",
            Self::Steady500 => "500 events a second",
            Self::Steady2000 => "2,000 events a second",
            Self::Steady10000 => "10,000 events a second",
            Self::Idle => "Idle",
            Self::ManyRelays => "30 idle relays in one process",
            Self::Start => "Start on an existing slot",
            Self::Batches => "1,000-row transactions",
            Self::ManyTopics => "200 topics, 50 event types",
            Self::Large => "10 kB payloads",
            Self::Far20 => "Broker 20 ms away",
            Self::Far20OnePartition => "Broker 20 ms away, one partition",
            Self::Far20HotKey => "Broker 20 ms away, one key",
            Self::Far100 => "Broker 100 ms away",
            Self::Far100OnePartition => "Broker 100 ms away, one partition",
            Self::Far100HotKey => "Broker 100 ms away, one key",
            Self::FarTables => "First snapshot of 50 small tables, 20 ms away",
            Self::Backfill => "Snapshot beside the stream",
            Self::FarBackfill => "Snapshot beside the stream, 20 ms away",
            Self::BesideSnapshot => "Another table during that snapshot",
            Self::OneReader => "First snapshot over a narrow link",
            Self::FourReaders => "First snapshot over a narrow link, four readers",
            Self::HugeEvent => "One huge event",
            Self::HugeText => "One huge row, text",
            Self::HugeBytea => "One huge row, bytea",
            Self::ManyTables => "Many tables in Avro",
            Self::BadEvents => "1% bad events",
            Self::FrozenBroker => "One transaction, frozen broker",
            Self::Audit => "Audit",
            Self::Letters => "dlq commands",
            Self::Changes => "Table changes",
            Self::Shaped => "Table changes, masked, routed and flat",
            Self::Snapshot => "First snapshot",
            Self::TenfoldSnapshot => "First snapshot, ten times the rows",
            Self::TenfoldBackfill => "Snapshot beside the stream, ten times the rows",
            Self::Tenfold => "Ten times the backlog",
        }
    }

    /// `usual` is the size of the main backlogs.
    pub fn method(self, usual: u32) -> Method {
        let drain = |events| Method::Drain { events, freeze_broker: false };
        match self {
            Self::Jsonb | Self::Json | Self::Batches | Self::BadEvents => drain(usual),
            Self::Protobuf | Self::JsonSchema => drain(usual),
            Self::ManyTopics => drain(usual / 2),
            Self::Large => drain(usual / 20),
            Self::Far20 | Self::Far20OnePartition | Self::Far20HotKey => drain(usual / 2),
            Self::Far100 | Self::Far100OnePartition | Self::Far100HotKey => drain(usual / 4),
            Self::FarTables => drain(500),
            Self::Backfill | Self::FarBackfill => drain(usual / 2),
            Self::BesideSnapshot => Method::BesideSnapshot(usual / 2),
            Self::OneReader | Self::FourReaders => drain(usual / 2),
            Self::HugeEvent | Self::HugeText | Self::HugeBytea => {
                Method::HugeRow(usual.min(1_000_000) * 300)
            }
            Self::ManyTables => Method::ManyTables,
            Self::Changes | Self::Shaped | Self::Snapshot => drain(usual),
            Self::Tenfold | Self::TenfoldSnapshot | Self::TenfoldBackfill => drain(usual * 10),
            Self::FrozenBroker => Method::Drain { events: usual, freeze_broker: true },
            Self::Steady10 => Method::Steady(10),
            Self::Steady100 => Method::Steady(100),
            Self::Steady500 => Method::Steady(500),
            Self::Steady2000 => Method::Steady(2_000),
            Self::Steady10000 => Method::Steady(10_000),
            Self::Idle => Method::Steady(0),
            Self::Start => Method::Start,
            Self::ManyRelays => Method::ManyRelays,
            Self::Audit => Method::Audit(usual),
            Self::Letters => Method::Letters(99_999),
        }
    }

    pub fn spec(self, usual: u32) -> DataSpec {
        let plain = DataSpec::PLAIN;
        let far = |millis| DataSpec { broker_latency: Duration::from_millis(millis), ..plain };
        let far_postgres = DataSpec { postgres_latency: Duration::from_millis(20), ..plain };
        match self {
            Self::Jsonb => DataSpec { column: "jsonb", ..plain },
            Self::Protobuf => DataSpec { format: "protobuf", ..plain },
            Self::JsonSchema => DataSpec { format: "json-schema", ..plain },
            Self::Batches => DataSpec { rows_per_transaction: 1_000, ..plain },
            Self::ManyTopics => DataSpec { topics: 200, partitions: 3, types: 50, ..plain },
            Self::Large => DataSpec { items: ITEMS_IN_10_KB, ..plain },
            Self::Far20 => far(20),
            Self::Far20OnePartition => DataSpec { partitions: 1, ..far(20) },
            Self::Far20HotKey => DataSpec { keys: 1, ..far(20) },
            Self::Far100 => far(100),
            Self::Far100OnePartition => DataSpec { partitions: 1, ..far(100) },
            Self::Far100HotKey => DataSpec { keys: 1, ..far(100) },
            Self::FarTables => DataSpec { source: Source::Snapshot, topics: 50, ..far_postgres },
            Self::FarBackfill => DataSpec { source: Source::Backfill, ..far_postgres },
            Self::BesideSnapshot => DataSpec { topics: 2, ..Self::FarBackfill.spec(usual) },
            Self::OneReader => {
                DataSpec { source: Source::Snapshot, is_narrow: true, ..far_postgres }
            }
            Self::FourReaders => DataSpec { snapshot_readers: 4, ..Self::OneReader.spec(usual) },
            Self::HugeText => DataSpec { source: Source::Changes, column: "text", ..plain },
            Self::HugeBytea => DataSpec { source: Source::Changes, column: "bytea", ..plain },
            Self::ManyTables => {
                let (source, topics) = (Source::Snapshot, (usual / 500).min(2_000));
                DataSpec { source, topics, partitions: 1, table_format: "avro", ..plain }
            }
            Self::BadEvents => DataSpec { bad_every: Some(100), ..plain },
            // A topic of its own, since the audit reads all of it.
            Self::Audit => DataSpec { partitions: 7, ..plain },
            Self::Letters => DataSpec { bad_every: Some(1), ..plain },
            Self::FrozenBroker => DataSpec { rows_per_transaction: usual, ..plain },
            Self::Changes => DataSpec { source: Source::Changes, ..plain },
            Self::Shaped => DataSpec { source: Source::Changes, is_shaped: true, ..plain },
            Self::Snapshot | Self::TenfoldSnapshot => {
                DataSpec { source: Source::Snapshot, ..plain }
            }
            Self::Backfill | Self::TenfoldBackfill => {
                DataSpec { source: Source::Backfill, ..plain }
            }
            _ => plain,
        }
    }

    /// The default contenders, each with its number of rounds.
    pub fn default_contenders(self) -> &'static [(Contender, u32)] {
        use Contender::*;
        match self {
            Self::Json => &[
                (Reader, 3),
                (ExactlyOnce, 3),
                (Watched, 3),
                (DebeziumThroughput, 3),
                (AtLeastOnce, 1),
                (DebeziumDefault, 1),
            ],
            Self::Jsonb => &[
                (Reader, 3),
                (ExactlyOnce, 3),
                (DebeziumThroughput, 3),
                (AtLeastOnce, 1),
                (DebeziumDefault, 1),
            ],
            Self::Protobuf
            | Self::JsonSchema
            | Self::Far20
            | Self::Far20OnePartition
            | Self::Far20HotKey
            | Self::Far100
            | Self::Far100OnePartition
            | Self::Far100HotKey
            | Self::FarTables => &[(ExactlyOnce, 3), (DebeziumThroughput, 3)],
            Self::Backfill
            | Self::FarBackfill
            | Self::BesideSnapshot
            | Self::OneReader
            | Self::FourReaders => &[(ExactlyOnce, 3)],
            Self::Batches | Self::ManyTopics | Self::Large => {
                &[(Reader, 1), (ExactlyOnce, 3), (DebeziumThroughput, 3)]
            }
            Self::Changes | Self::Shaped | Self::Snapshot => {
                &[(ExactlyOnce, 3), (DebeziumThroughput, 3), (AtLeastOnce, 1)]
            }
            Self::BadEvents
            | Self::Audit
            | Self::Letters
            | Self::HugeEvent
            | Self::HugeText
            | Self::HugeBytea
            | Self::ManyTables
            | Self::Tenfold
            | Self::TenfoldSnapshot
            | Self::TenfoldBackfill => &[(ExactlyOnce, 1)],
            Self::FrozenBroker | Self::ManyRelays => &[(ExactlyOnce, 1), (AtLeastOnce, 1)],
            Self::Steady500 => {
                &[(AtLeastOnce, 3), (ExactlyOnce, 3), (DebeziumLatency, 3), (DebeziumDefault, 1)]
            }
            Self::Start | Self::Steady2000 | Self::Steady10000 => {
                &[(AtLeastOnce, 3), (ExactlyOnce, 3), (DebeziumLatency, 3)]
            }
            Self::Steady10 | Self::Steady100 | Self::Idle => {
                &[(AtLeastOnce, 1), (ExactlyOnce, 1), (DebeziumLatency, 1)]
            }
        }
    }

    /// Whether `contender` can run this workload, even if it is not one of the defaults.
    pub fn supports(self, contender: Contender) -> bool {
        match (contender.program(), self.method(1)) {
            (Program::Postrider(_), _) => true,
            (Program::Debezium(_), Method::Drain { .. } | Method::Steady(_) | Method::Start) => {
                let DataSpec { source, bad_every, snapshot_readers, .. } = self.spec(1);
                source != Source::Backfill && bad_every.is_none() && snapshot_readers == 1
            }
            (Program::Reader, Method::Drain { freeze_broker, .. }) => {
                !freeze_broker && self.spec(1).source == Source::Outbox
            }
            (Program::Reader | Program::Debezium(_), _) => false,
        }
    }
}
