//! The settings as the rest of the program sees them: checked, with defaults filled in.

use std::net::SocketAddr;
use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

use super::kafka::Kafka;
use super::outbox::Outbox;
use super::secret::Secret;
use super::services::{LargePayloads, Otlp, Postgres, Registry};
use super::tables::Tables;
use crate::model::{Delivery, Fault};

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    pub delivery: Delivery,
    /// How long a shutdown may take to drain.
    pub shutdown_timeout: Duration,
    pub postgres: Postgres,
    /// Each has its own table or message prefix. Empty only if `tables` is set.
    pub outboxes: Vec<Outbox>,
    pub tables: Option<Tables>,
    pub kafka: Kafka,
    pub registry: Option<Registry>,
    pub bad_events: BadEvents,
    pub large_payloads: Option<LargePayloads>,
    /// `None` turns the listener off.
    pub http_listen: Option<SocketAddr>,
    /// Protects the status page.
    pub http_token: Option<Secret>,
    pub consumer_lag_metric: bool,
    pub otlp: Option<Otlp>,
}

impl Config {
    /// Whether the outboxes' publication has the default name. PostgreSQL does not record which
    /// program created a publication, so only that name shows it to be the relay's.
    pub fn has_own_publication(&self) -> bool {
        self.postgres.publication == super::services::default_slot_name(&self.name)
    }

    pub fn reads_messages(&self) -> bool {
        self.outboxes.iter().any(|outbox| outbox.message_prefix.is_some())
    }

    /// The outboxes that are tables. They come first, so each has the same index as in `outboxes`.
    pub fn table_outboxes(&self) -> impl Iterator<Item = &Outbox> + Clone {
        self.outboxes.iter().filter(|outbox| outbox.is_table())
    }

    pub fn outbox_patterns(&self) -> impl Iterator<Item = &Outbox> {
        self.outboxes.iter().filter(|outbox| outbox.table_pattern.is_some())
    }

    /// Adds the outboxes that its patterns have found.
    pub fn with_outboxes(&self, found: Vec<Outbox>) -> Config {
        let mut config = self.clone();
        config.outboxes.extend(found);
        config.outboxes.sort_by_key(|outbox| !outbox.is_table());
        config
    }

    /// Fails a command that works on rows if the relay reads only logical messages.
    pub fn require_rows(&self, command: &str) -> Result<(), Fault> {
        if self.outboxes.iter().any(|it| it.message_prefix.is_none()) || self.tables.is_some() {
            if self.reads_messages() {
                tracing::warn!("{command} leaves out the outboxes of messages, which have no rows");
            }
            return Ok(());
        }
        Err(Fault::config(format!("{command} works on rows, and an outbox of messages has none"))
            .why("Once a message is published, only Kafka has it.")
            .fix("`postrider trace` finds one event; to audit or resend, write events to a table"))
    }

    /// The first section whose formats need a schema registry.
    pub fn section_with_registry(&self) -> Option<&'static str> {
        let outboxes = self.outboxes.iter().any(|outbox| outbox.encoding.needs_registry());
        let tables = self.tables.as_ref().is_some_and(|tables| tables.records.needs_registry());
        outboxes.then_some("encoding").or(tables.then_some("tables"))
    }
}

#[derive(Clone, Debug)]
pub struct BadEvents {
    pub policy: Policy,
    pub max_open: u64,
    /// The topic that gets a notice for each dead letter.
    pub topic: Option<String>,
    /// How long closed dead letters stay. `None` is for ever.
    pub keep_closed: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Policy {
    HoldKey,
    DeadLetter,
    Stop,
}

impl BadEvents {
    /// With this many open dead letters, a table that may be suspended makes no more of them.
    pub fn max_open_for_tables(&self) -> u64 {
        self.max_open.div_ceil(10)
    }
}
