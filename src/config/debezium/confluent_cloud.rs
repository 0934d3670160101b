//! Converts the options of Confluent Cloud's managed connector to Debezium's own.
//!
//! That connector's source is closed, so this follows its documentation.

use super::converters::{AVRO, JSON, STRING};
use super::draft::Draft;
use super::options::Options;
use super::transforms::UNWRAP;

/// The first is built on Debezium 1, and has no `topic.prefix`.
pub const CLASSES: [&str; 2] = ["PostgresCdcSource", "PostgresCdcSourceV2"];

const HARMLESS: &str = "
    auto.restart.on.user.error cloud. kafka.auth.mode kafka.dedicated kafka.region
    kafka.service.account.id kafka.user.id sr.service.account.id";

const UNWRAP_ALIAS: &str = "after-state-only";

pub fn translate(options: &mut Options, draft: &mut Draft) {
    let is_first = options.peek("connector.class") == Some(CLASSES[0]);
    options.set_default("plugin.name", "pgoutput");
    HARMLESS.split_whitespace().for_each(|start| options.ignore_all(start));
    options.allow_only("schema.context.name", &["default"]);
    options.allow_only("json.output.decimal.format", &["BASE64"]);
    options.rename("cleanup.policy", "topic.creation.default.cleanup.policy");
    options.set_default("topic.creation.default.partitions", "1");
    options.set_default("topic.creation.default.replication.factor", "3");
    login(options, draft);
    formats(options, draft);
    if options.flag("after.state.only").unwrap_or(is_first) {
        unwrap_first(options, draft);
    }
}

fn login(options: &mut Options, draft: &mut Draft) {
    if let Some(endpoint) = options.take("kafka.endpoint") {
        let address = endpoint.rsplit("://").next().unwrap_or_default();
        options.set_default("producer.override.bootstrap.servers", address);
    }

    let properties = draft.section("kafka.properties");
    properties.text("security.protocol", "SASL_SSL").text("sasl.mechanism", "PLAIN");
    for (option, property, part) in
        [("kafka.api.key", "username", "key"), ("kafka.api.secret", "password", "secret")]
    {
        options.take(option);
        let key = format!("kafka.properties.sasl.{property}");
        draft.require_env(&key, format!("the {part} of an API key for the Kafka cluster"));
    }
}

fn formats(options: &mut Options, draft: &mut Draft) {
    options.rename("output.data.value.format", "output.data.format");
    options.rename("output.data.key.format", "output.key.format");
    let formats = [("JSON", JSON), ("AVRO", AVRO), ("STRING", STRING)];
    for (side, option) in [("key", "output.key.format"), ("value", "output.data.format")] {
        if !options.has(option) {
            draft.assume(format!("JSON for the {side}s, since {option} is not set."));
        }
        let class = options.choice(option, &formats).unwrap_or(JSON);
        options.set_default(&format!("{side}.converter"), class);
        options.set_default(&format!("{side}.converter.schemas.enable"), "false");
        if class == AVRO {
            draft.require_env("registry.url", "the URL of the environment's Schema Registry");
            draft.require_env("registry.username", "the key of an API key for that registry");
            draft.require_env("registry.password", "the secret of that API key");
            options.set_default(&format!("{side}.converter.schema.registry.url"), "${registry}");
        }
    }
}

/// Puts the transform that `after.state.only` stands for at the start of the chain.
fn unwrap_first(options: &mut Options, draft: &mut Draft) {
    let chain = options.take("transforms").unwrap_or_default();
    options.set_default("transforms", &format!("{UNWRAP_ALIAS},{chain}"));
    for (name, value) in
        [("type", UNWRAP), ("delete.tombstone.handling.mode", "delete-to-tombstone")]
    {
        options.set_default(&format!("transforms.{UNWRAP_ALIAS}.{name}"), value);
    }
    draft.assume(
        "that after.state.only gives the row alone, and a tombstone for a delete. If your records \
         have __deleted, set deletes = \"mark\" in the rule.",
    );
}
