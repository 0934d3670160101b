//! The settings as the rest of the program sees them: checked, with defaults filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{DebeziumStyle, OAuth, Rewrite, Selector, Tables};
use crate::model::{Delivery, Fault, Side, TableName};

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
    pub consumer_lag_metric: bool,
    pub otlp: Option<Otlp>,
}

impl Config {
    pub fn reads_messages(&self) -> bool {
        self.outboxes.iter().any(|outbox| outbox.message_prefix.is_some())
    }
}

#[derive(Clone, Debug)]
pub struct Otlp {
    /// The URL that spans are posted to, with its path and without credentials.
    pub url: String,
    pub headers: BTreeMap<String, Secret>,
}

/// A value that is never printed.
#[derive(Clone)]
pub enum Secret {
    Text(String),
    /// Read at each use, so that it can be rotated.
    File {
        key: String,
        path: PathBuf,
    },
}

impl Secret {
    pub fn reveal(&self) -> Result<String, Fault> {
        match self {
            Secret::Text(text) => Ok(text.clone()),
            Secret::File { key, path } => match std::fs::read_to_string(path) {
                Ok(text) => {
                    let text = text.trim_start_matches('\u{FEFF}');
                    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
                }
                Err(error) => Err(Fault::wait(
                    Side::Other,
                    format!("cannot read {}: {error}", path.display()),
                )
                .fix(format!("point {key} at a text file that this user may read"))),
            },
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Debug)]
pub struct Postgres {
    pub url: Secret,
    pub password: Option<Secret>,
    pub slot: String,
    pub publication: String,
    pub schema: String,
    pub create: bool,
    /// How long either side may stay silent before the other gives up on the connection.
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct Outbox {
    /// For an outbox of messages, a placeholder name that no real table can have.
    pub table: TableName,
    /// Set for an outbox of logical messages, which has no rows.
    pub message_prefix: Option<Selector<String>>,
    pub topic: Vec<TopicPart>,
    /// Applies to the value of the one column in `topic`.
    pub topic_rewrite: Option<Rewrite>,
    pub columns: Columns,
    pub headers: Vec<HeaderColumn>,
    pub tombstone_on_empty: bool,
    /// `None` is the plain style.
    pub debezium: Option<DebeziumStyle>,
    pub existing_rows: Option<ExistingRows>,
    /// The age at which published rows are removed.
    pub retention: Option<Duration>,
    pub encoding: Encoding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicPart {
    Text(String),
    Column(String),
}

/// `None` is a column set to `false`, or one that has no default.
#[derive(Clone, Debug)]
pub struct Columns {
    pub id: Option<Column>,
    pub key: Option<Column>,
    pub event_type: Option<Column>,
    pub payload: Option<Column>,
    pub headers: Option<Column>,
    pub created_at: Option<Column>,
    pub timestamp: Option<Column>,
    pub schema_version: Option<Column>,
    pub partition: Option<Column>,
    pub trace_context: Option<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// False for a default that applies only if the table has such a column.
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderColumn {
    pub column: Column,
    pub header: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExistingRows {
    Publish,
    Skip,
}

#[derive(Clone, Debug)]
pub struct Encoding {
    pub format: Format,
    pub key_format: KeyFormat,
    /// Whether a key of type bytes is passed through unconverted, whatever the format.
    pub raw_key_bytes: bool,
    pub raw_value_bytes: bool,
    /// `None` means that schemas live only in the registry.
    pub schemas: Option<PathBuf>,
    /// Maps an event type, or a topic, to a record name.
    pub types: BTreeMap<String, String>,
    /// Maps a record name, or a subject, to its version in the registry. The default is the latest.
    pub versions: BTreeMap<String, u32>,
    pub ignore_unknown_fields: bool,
    pub assume_timezone: Option<jiff::tz::TimeZone>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Avro,
    AvroWrapped,
    Json,
    /// JSON that includes its Kafka Connect schema.
    JsonWithSchema,
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFormat {
    Text,
    Json,
    JsonWithSchema,
    Avro,
}

#[derive(Clone, Debug)]
pub struct Kafka {
    pub brokers: String,
    /// Passed to librdkafka. Any of them may be a secret.
    pub properties: BTreeMap<String, Secret>,
    pub oauth: Option<Arc<OAuth>>,
    pub checkpoint_topic: String,
    pub transactional_id: String,
    pub position_header: bool,
    pub topics: Topics,
}

#[derive(Clone, Debug)]
pub struct Topics {
    pub create: bool,
    pub partitions: i32,
    /// `None` chooses by the size of the cluster.
    pub replication_factor: Option<i32>,
    pub config: BTreeMap<String, String>,
    /// How long a topic may be missing before its events are bad.
    pub missing_after: Duration,
}

#[derive(Clone, Debug)]
pub struct Registry {
    /// Has no credentials and no trailing slash.
    pub url: String,
    pub login: Option<RegistryLogin>,
    pub tls: Tls,
    pub subject: SubjectStrategy,
    pub register: bool,
    /// The registry's write rules that do not block the relay, although it does not run them.
    pub ignore_rules: Vec<String>,
    /// Whether a key may use a schema id from another registry context. `None` blocks the relay if
    /// the registry returns one.
    pub key_ids_from_other_contexts: Option<bool>,
}

/// TLS settings for an HTTPS client. All but the password are PEM.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// `None` trusts the system's CAs.
    pub ca: Option<Secret>,
    pub certificate: Option<Secret>,
    /// `None` means that the key is in the certificate's file.
    pub key: Option<Secret>,
    pub key_password: Option<Secret>,
}

impl Tls {
    pub fn parts(&self) -> [Option<&Secret>; 4] {
        [&self.ca, &self.certificate, &self.key, &self.key_password].map(Option::as_ref)
    }
}

#[derive(Clone, Debug)]
pub enum RegistryLogin {
    Basic { username: String, password: Secret },
    Bearer(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubjectStrategy {
    TopicRecord,
    Topic,
    Record,
}

#[derive(Clone, Debug)]
pub struct BadEvents {
    pub policy: Policy,
    pub max_open: u64,
    /// The topic that gets a notice for each dead letter.
    pub topic: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    HoldKey,
    DeadLetter,
    Stop,
}

#[derive(Clone, Debug)]
pub struct LargePayloads {
    /// Encoded values larger than this go to the bucket.
    pub threshold_bytes: usize,
    pub bucket: String,
    pub prefix: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// The key's id and its secret. Without them the usual AWS sources are tried.
    pub access_key: Option<(String, Secret)>,
}
