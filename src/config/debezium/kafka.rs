//! The brokers, the delivery mode, new topics and the producer's settings.

use super::draft::Draft;
use super::file::Platform;
use super::options::{Options, WORKER};
use super::producer::Producer;
use super::security;
use crate::config::spelling::quoted;

/// The producer settings that mean the same to librdkafka.
const PASSED_ON: [&str; 4] = ["compression.type", "linger.ms", "batch.size", "client.id"];

/// Prefixes of the Java producer's settings that have no effect on records.
const HARMLESS: &str = "
    acks bootstrap. buffer.memory client. compression. config.providers confluent. connections.
    delivery.timeout.ms enable. key.serializer max. metadata. metric partitioner. receive.
    reconnect. request.timeout.ms retries retry. sasl.kerberos. sasl.login. security.providers send.
    socket. ssl.cipher. ssl.enabled. ssl.keymanager. ssl.protocol ssl.provider ssl.secure.
    ssl.trustmanager. transaction value.serializer";

pub fn translate(
    options: &mut Options,
    draft: &mut Draft,
    brokers: Option<&str>,
    platform: Platform,
) {
    let producer = Producer::new(options);
    let mut option = producer.option(options, "bootstrap.servers");
    if !options.has(&option) {
        option = format!("{WORKER}bootstrap.servers");
    }
    match (brokers, options.take(&option)) {
        (Some(brokers), _) => drop(draft.section("kafka").text("brokers", brokers)),
        (None, Some(brokers)) => draft.copy("kafka", "brokers", &brokers, &option),
        (None, None) => {
            draft.require_env("kafka.brokers", "Kafka's brokers, with commas between them")
        }
    }
    draft.section("kafka").plain("position_header", false).plain("check_takeover", true);
    delivery(options, draft);
    new_topics(options, draft);
    security::translate(options, draft, &producer);

    let producer = producer.without_worker();
    for setting in PASSED_ON {
        let option = producer.option(options, setting);
        if let Some(value) = options.text(&option) {
            draft.section("kafka.properties").text(setting, &value);
        }
    }
    let option = producer.option(options, "partitioner.class");
    options
        .allow_only(&option, &["org.apache.kafka.clients.producer.internals.DefaultPartitioner"]);
    let option = producer.option(options, "partitioner.ignore.keys");
    options.allow_only(&option, &["false"]);
    let option = producer.option(options, "interceptor.classes");
    let monitor = "io.confluent.monitoring.clients.interceptor.MonitoringProducerInterceptor";
    options.allow_only(&option, &[monitor]);
    HARMLESS.split_whitespace().for_each(|start| producer.ignore_all(options, start));
    match platform {
        Platform::Server => draft.note(
            "Debezium Server writes headers in debezium.format.header, which is JSON by default. \
             The relay writes their plain text.",
        ),
        Platform::Connect | Platform::Strimzi if !options.has_worker => draft.assume(
            "that Kafka needs no TLS or login but what the connector names. --worker would tell.",
        ),
        _ => {}
    }
}

/// Translates the delivery mode. Exactly-once on a worker applies to all of its source connectors.
fn delivery(options: &mut Options, draft: &mut Draft) {
    let by_worker = options.choice(
        &format!("{WORKER}exactly.once.source.support"),
        &[("enabled", true), ("preparing", false), ("disabled", false)],
    );
    let by_connector =
        options.choice("exactly.once.support", &[("required", true), ("requested", false)]);
    if by_worker == Some(true) || by_connector == Some(true) {
        draft.section("").text("delivery", "exactly-once");
    }
}

fn new_topics(options: &mut Options, draft: &mut Draft) {
    const DEFAULT: &str = "topic.creation.default.";
    if options.flag(&format!("{WORKER}topic.creation.enable")) == Some(false) {
        options.ignore_all("topic.creation.");
    }
    options.ignore("topic.creation.enable");
    if options.list("topic.creation.groups").iter().any(|group| group != "default") {
        options.discard_all("topic.creation.");
        return draft.warn(
            "The relay would create all topics alike, and topic.creation.groups does not. So it \
             creates none: create each new topic yourself, or set kafka.topics.create.",
        );
    }
    if options.names_below(DEFAULT).is_empty() {
        return draft.note(
            "The relay does not let brokers create topics automatically. If Debezium relied on \
             that, set kafka.topics.create and kafka.topics.partitions.",
        );
    }
    draft.section("kafka.topics").plain("create", true);
    for (name, key) in [("partitions", "partitions"), ("replication.factor", "replication_factor")]
    {
        let option = format!("{DEFAULT}{name}");
        match options.text(&option).map(|text| text.parse::<i32>()) {
            Some(Ok(count @ 1..)) => drop(draft.section("kafka.topics").plain(key, count)),
            None | Some(Ok(-1)) => draft.note(format!(
                "{option} follows the brokers. For the same, set kafka.topics.{key} to their default."
            )),
            Some(_) => options.refuse(&option, "is not a count", "write a whole number, or -1"),
        }
    }
    options.ignore("topic.creation.default.include");
    options.ignore("topic.creation.default.exclude");
    for option in options.names_below(DEFAULT) {
        if let Some(value) = options.text(&option) {
            draft.section("kafka.topics.config").text(&quoted(&option[DEFAULT.len()..]), &value);
        }
    }
}
