//! librdkafka's settings for each kind of client.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::config::Kafka;
use crate::model::{Delivery, Fault, MAX_RECORD_BYTES, SMALL_BATCH_BYTES};

/// The next leader aborts a dead leader's transaction, so this matters only without a standby.
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

/// A busy partition has one batch in flight, so this sets its rate to a distant broker. It fits
/// Kafka's default `max.message.bytes` even if the batch does not compress.
const LARGE_BATCH_BYTES: usize = 1_000_000;

/// Defaults that `kafka.properties` may override. The timeouts detect half-open connections.
const CONNECTION: [(&str, &str); 8] = [
    ("client.id", "postrider"),
    ("socket.nagle.disable", "true"),
    ("socket.keepalive.enable", "true"),
    ("socket.timeout.ms", "12000"),
    ("socket.connection.setup.timeout.ms", "5000"),
    // A new client waits half of this before it connects to its first named broker.
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "2000"),
    ("enable.metrics.push", "false"),
];

/// Producer defaults. The relay flushes early, so `linger.ms` applies only when it is behind. With
/// few partitions, batches then fill well before it expires. With many, all of it is needed,
/// because librdkafka sends one request per partition.
const PRODUCING: [(&str, &str); 3] =
    [("compression.codec", "lz4"), ("linger.ms", "750"), ("request.timeout.ms", "10000")];

/// Set last, so that nothing overrides them.
const GUARANTEES: [(&str, &str); 5] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("partitioner", "murmur2_random"),
    ("delivery.report.only.error", "false"),
    ("allow.auto.create.topics", "false"),
];

/// The brokers and the user's properties, for a client that does not produce.
pub fn client_config(kafka: &Kafka) -> Result<ClientConfig, Fault> {
    with_defaults(kafka, &[])
}

/// Like [`producer_config`], for a sender that keeps its batches within each topic's limit.
pub fn large_batch_config(kafka: &Kafka, delivery: Delivery) -> Result<ClientConfig, Fault> {
    let mut config = producer_config(kafka, delivery)?;
    if !kafka.has_batch_size() {
        config.set("batch.size", LARGE_BATCH_BYTES.to_string());
    }
    Ok(config)
}

pub fn producer_config(kafka: &Kafka, delivery: Delivery) -> Result<ClientConfig, Fault> {
    let mut config = with_defaults(kafka, &PRODUCING)?;
    if !kafka.has_batch_size() {
        config.set("batch.size", SMALL_BATCH_BYTES.to_string());
    }
    for (name, value) in GUARANTEES {
        config.set(name, value);
    }
    config.set("message.max.bytes", MAX_RECORD_BYTES.to_string());
    match delivery {
        // A record that timed out, or failed while later ones succeeded, would leave a gap.
        Delivery::AtLeastOnce => {
            config.set("message.timeout.ms", "0").set("enable.gapless.guarantee", "true")
        }
        Delivery::ExactlyOnce => config
            .set("transactional.id", &kafka.transactional_id)
            // A connection-close log line is the only sign that a commit may have been sent twice.
            .set("log.connection.close", "true")
            .set("transaction.timeout.ms", TRANSACTION_TIMEOUT.as_millis().to_string()),
    };
    Ok(config)
}

fn with_defaults(kafka: &Kafka, defaults: &[(&str, &str)]) -> Result<ClientConfig, Fault> {
    let mut config = ClientConfig::new();
    for (name, value) in CONNECTION.iter().chain(defaults) {
        config.set(*name, *value);
    }
    for (name, value) in &kafka.properties {
        // rdkafka applies settings in no fixed order, so a default could override its alias.
        let name = match name.as_str() {
            "compression.type" => "compression.codec",
            "queue.buffering.max.ms" => "linger.ms",
            name => name,
        };
        config.set(name, value.reveal()?);
    }
    config.set("bootstrap.servers", &kafka.brokers);
    let debugging = config.get("debug").is_some();
    config.set_log_level(if debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info });
    Ok(config)
}
