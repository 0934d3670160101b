//! `[kafka.properties]`: what may be passed on to librdkafka.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::oauth;
use super::secret::{Secret, reveal};
use super::values::{InvalidValue, Values, invalid};
use crate::model::{Fault, nearest, printable};

/// A property that the relay controls. Users may set it only to the value that it already has.
pub struct Reserved {
    pub name: &'static str,
    values: &'static [&'static str],
    reason: &'static str,
}

const fn reserved(
    name: &'static str,
    values: &'static [&'static str],
    reason: &'static str,
) -> Reserved {
    Reserved { name, values, reason }
}

const GAP: &str = "A record that is given up on leaves a gap behind later ones.";
const MEMORY: &str = "The relay bounds its own queue, and librdkafka's must have room for it.";
const CHECKPOINT: &str = "The relay reads its checkpoint in a way that depends on it.";
const EVENTS: &str = "The relay decides which of librdkafka's reports it collects.";

pub const RESERVED: &[Reserved] = &[
    reserved("acks", &["all", "-1"], "An event that not every replica in sync has can be lost."),
    reserved("enable.idempotence", &["true"], "A retry could repeat or reorder events."),
    reserved("api.version.request", &["true"], "Idempotence needs it."),
    reserved("enable.gapless.guarantee", &["true"], GAP),
    reserved("retries", &["2147483647"], GAP),
    reserved("message.timeout.ms", &["0"], GAP),
    reserved("queuing.strategy", &["fifo"], "Events would be sent out of order."),
    reserved("partitioner", &["murmur2_random"], "Keys would move, and lose their order."),
    reserved("delivery.report.only.error", &["false"], "The slot moves only on confirmations."),
    reserved("allow.auto.create.topics", &["false"], "kafka.topics.create creates topics."),
    reserved("topic.blacklist", &[], "The events of a hidden topic could never be published."),
    reserved("bootstrap.servers", &[], "The brokers go in kafka.brokers."),
    reserved("transactional.id", &[], "It follows delivery and kafka.transactional_id."),
    reserved("transaction.timeout.ms", &[], "The relay sizes its transactions by its own timeout."),
    reserved("message.max.bytes", &[], "The topic's max.message.bytes is the limit that counts."),
    reserved("queue.buffering.max.messages", &[], MEMORY),
    reserved("queue.buffering.max.kbytes", &[], MEMORY),
    reserved("isolation.level", &[], CHECKPOINT),
    reserved("group.id", &[], CHECKPOINT),
    reserved("enable.auto.commit", &["false"], CHECKPOINT),
    reserved("enable.auto.offset.store", &["false"], CHECKPOINT),
    reserved("enable.partition.eof", &[], CHECKPOINT),
    reserved("auto.offset.reset", &[], CHECKPOINT),
    reserved("enabled_events", &[], EVENTS),
    reserved("log.queue", &[], EVENTS),
    reserved("statistics.interval.ms", &["0"], EVENTS),
];

/// librdkafka's aliases, each with the name that is passed on.
const ALIASES: [(&str, &str); 12] = [
    ("request.required.acks", "acks"),
    ("message.send.max.retries", "retries"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("compression.type", "compression.codec"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
];

/// The names suggested for a misspelt property. librdkafka does not list its own.
const COMMON: [&str; 16] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
    "compression.type",
    "compression.level",
    "linger.ms",
    "batch.size",
    "client.id",
    "request.timeout.ms",
    "socket.timeout.ms",
];

pub fn read(values: Values) -> Result<BTreeMap<String, Secret>, Fault> {
    let keys: BTreeSet<_> = values
        .below("kafka.properties")
        .map(|(key, name)| (without_file(key), without_file(name)))
        .collect();
    let mut chosen: BTreeMap<&str, (String, Secret)> = BTreeMap::new();
    for (key, written) in keys {
        let name = canonical(written);
        let (key, secret) = match values.secret_file(key)? {
            Some(file) => (format!("{key}_file"), file),
            None => {
                let text = values.scalar(key)?.unwrap_or_default();
                (key.to_owned(), Secret::Text(with_folder(values, name, text)))
            }
        };
        // A file that cannot be read is reported later, by the commands that need it.
        let value = reveal(&secret).ok();
        if let Some(rule) = RESERVED.iter().find(|rule| rule.name == name) {
            check_reserved(values, &key, rule, value.as_deref())?;
            continue;
        }
        check(name, value.as_deref())
            .map_err(|invalid| values.fault(&key, invalid.problem, invalid.fix))?;

        let from_environment = |key: &str| values.entries[key].from_environment;
        match chosen.get(name) {
            Some((other, _)) if from_environment(other) == from_environment(&key) => {
                let problem = format!("is another name for {}", values.shown(other));
                return Err(values.fault(&key, problem, "remove one of the two"));
            }
            Some((other, _)) if from_environment(other) => {}
            _ => drop(chosen.insert(name, (key, secret))),
        }
    }
    Ok(chosen.into_iter().map(|(name, (_, secret))| (name.to_owned(), secret)).collect())
}

fn without_file(key: &str) -> &str {
    key.strip_suffix("_file").unwrap_or(key)
}

fn canonical(mut name: &str) -> &str {
    // librdkafka accepts "topic." before any topic property. A few global names also start with it.
    while !name.starts_with("topic.metadata.")
        && name != "topic.blacklist"
        && let Some(rest) = name.strip_prefix("topic.")
    {
        name = rest;
    }
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical)| canonical)
}

fn with_folder(values: Values, name: &str, value: String) -> String {
    if name.ends_with(".location") && !["", "probe"].contains(&value.as_str()) {
        return values.folder.join(value).display().to_string();
    }
    value
}

fn check_reserved(
    values: Values,
    key: &str,
    rule: &Reserved,
    value: Option<&str>,
) -> Result<(), Fault> {
    let is_given = |own: &&str| value.is_some_and(|value| own.eq_ignore_ascii_case(value.trim()));
    if rule.values.iter().any(is_given) {
        return Ok(());
    }
    let problem = match rule.values.first() {
        Some(own) => format!("can only be {own}"),
        None => "cannot be set".to_owned(),
    };
    Err(values.fault(key, problem, "remove it").why(rule.reason))
}

fn check(name: &str, value: Option<&str>) -> Result<(), InvalidValue> {
    if name == "max.in.flight" && !matches!(value.map(|text| text.trim().parse()), Some(Ok(1..=5)))
    {
        return invalid("can only be 1 to 5: with more, a retry could reorder events", "remove it");
    }
    // An error about a file prints its path, so PEM text here would leak.
    if name.ends_with(".location") && value.is_some_and(|value| value.contains("-----BEGIN")) {
        let fix = format!("name a file, or give the text in {}", name.replace(".location", ".pem"));
        return invalid("holds PEM text in place of a path", fix);
    }
    if oauth::PROPERTIES.contains(&name) {
        return Ok(());
    }
    // librdkafka's own error text is not shown, because it repeats the value.
    match ClientConfig::new().set(name, value.unwrap_or("0")).create_native_config() {
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            invalid("is not a property of librdkafka", suggestion_for(name))
        }
        Err(KafkaError::ClientConfig(_, description, ..)) if description.contains("this build") => {
            invalid("needs a feature that this build of librdkafka lacks", "remove it")
        }
        Err(_) if value.is_some() => invalid(
            "has a value that librdkafka does not accept",
            format!("see {} in librdkafka's CONFIGURATION.md for its values", printable(name)),
        ),
        _ => Ok(()),
    }
}

fn suggestion_for(name: &str) -> String {
    if name == "sasl.jaas.config" {
        return "that is the Java client's; set sasl.username and sasl.password".into();
    }
    if name.starts_with("ssl.truststore.") {
        return "that is the Java client's; set ssl.ca.location to a PEM file".into();
    }
    match nearest(name, COMMON.into_iter().chain(oauth::PROPERTIES)) {
        Some(near) => format!("did you mean {near}?"),
        None => "remove it; the names are in librdkafka's CONFIGURATION.md, and not all are Java's"
            .into(),
    }
}
