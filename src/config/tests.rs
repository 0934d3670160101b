use std::path::Path;
use std::time::Duration;

use super::document::Document;
use super::load::{Purpose, build};
use super::*;
use crate::model::{Fault, FaultKind};

/// Loads `text` and `variables`, and fills in the required keys that they omit.
fn with(text: &str, variables: &[(&str, &str)]) -> Result<Config, Fault> {
    let mut document = Document::parse(text, "test.toml")?;
    let required = "name = 'shop-prod'\npostgres.url = 'host=db'\nkafka.brokers = 'k:9092'\n\
                    registry.url = 'http://registry:8081/'";
    for (key, entry) in Document::parse(required, "")?.shared {
        document.shared.entry(key).or_insert(entry);
    }
    let variables = variables.iter().map(|(k, v)| (format!("POSTRIDER_{k}").into(), v.into()));
    environment::apply(&mut document, variables)?;
    build(&document, Path::new("/etc/relay"), Purpose::Relay)
}

fn properties(config: &Config) -> Vec<String> {
    let shown = |(name, secret): (&String, &Secret)| match secret {
        Secret::Text(text) => format!("{name}={text}"),
        Secret::File { path, .. } => format!("{name}<{}", path.display()),
    };
    config.kafka.properties.iter().map(shown).collect()
}

#[test]
fn defaults_follow_the_name() {
    let config = with("", &[]).unwrap();
    assert_eq!(config.postgres.slot, "postrider_shop_prod");
    assert_eq!(config.postgres.publication, "postrider_shop_prod");
    assert_eq!(config.kafka.checkpoint_topic, "postrider.shop-prod.checkpoint");
    assert_eq!(config.kafka.transactional_id, "postrider.shop-prod");
    assert_eq!(config.outboxes[0].table.to_string(), "public.outbox");
    assert_eq!(config.registry.unwrap().url, "http://registry:8081");
    assert_eq!(config.http_listen.unwrap().to_string(), "127.0.0.1:9464");
}

#[test]
fn table_names_keep_their_case_with_or_without_quotes() {
    for (text, schema, name) in [
        ("OutboxEvents", "public", "OutboxEvents"),
        ("Shop.Outbox", "Shop", "Outbox"),
        (r#""a.b"."c""d""#, "a.b", "c\"d"),
    ] {
        let table =
            with(&format!("outbox.table = '{text}'"), &[]).unwrap().outboxes.remove(0).table;
        assert_eq!((&*table.schema, &*table.name), (schema, name));
    }
}

#[test]
fn map_keys_keep_their_case_and_their_dots() {
    let text = "\u{FEFF}[encoding.types]\r\n\"Order.Created\" = 'A'\r\norder.Paid = 'B'\r\n";
    let mut config = with(text, &[("ENCODING__TYPES__order__Sent", "C")]).unwrap();
    let types = config.outboxes.remove(0).encoding.types;
    assert_eq!(types.keys().collect::<Vec<_>>(), ["Order.Created", "order.Paid", "order.Sent"]);
}

#[test]
fn an_outbox_inherits_the_encoding_that_it_does_not_set() {
    let text = "encoding = { schemas = 's', format = 'json' }\n[[outbox]]\n\
                [[outbox]]\ntable = 'b'\nencoding.format = 'avro'";
    let variables = [
        ("OUTBOX__EXISTING_ROWS", "skip"),
        ("OUTBOX__1__EXISTING_ROWS", "publish"),
        ("OUTBOX__2__TABLE", "c"),
    ];
    let outboxes = with(text, &variables).unwrap().outboxes;
    let seen: Vec<_> = outboxes.iter().map(|o| (o.encoding.format, o.existing_rows)).collect();
    let (skip, publish) = (Some(ExistingRows::Skip), Some(ExistingRows::Publish));
    assert_eq!(seen, [(Format::Json, skip), (Format::Avro, publish), (Format::Json, skip)]);
    assert_eq!(outboxes[1].encoding.schemas.as_deref(), Some(Path::new("/etc/relay/s")));
}

#[test]
fn the_environment_can_set_every_type() {
    let variables = [
        ("PORT", "tcp://10.0.0.1:9464"),
        ("SHUTDOWN_TIMEOUT", "1m 30s"),
        ("DELIVERY", ""),
        ("HTTP__LISTEN", "false"),
        ("KAFKA__TOPICS__PARTITIONS", "3"),
        ("KAFKA__TOPICS__CONFIG__RETENTION_MS", "-1"),
        ("OUTBOX__COLUMNS__ID", "false"),
        ("OUTBOX__HEADERS", "tenant, trace:traceparent"),
        ("POSTGRES__PASSWORD", " 007 "),
        ("LARGE_PAYLOADS__URL", "s3://bucket/a/b/"),
        ("LARGE_PAYLOADS__THRESHOLD", "16MB"),
    ];
    let config = with("postgres.password_file = 'overridden'", &variables).unwrap();
    assert_eq!(config.shutdown_timeout, Duration::from_secs(90));
    assert_eq!((config.http_listen, config.kafka.topics.partitions), (None, 3));
    assert_eq!(config.kafka.topics.config["retention.ms"], "-1");
    assert_eq!(config.outboxes[0].columns.id, None);
    let header = &config.outboxes[0].headers[1];
    assert_eq!((&*header.column.name, &*header.header), ("trace", "traceparent"));
    assert_eq!(config.postgres.password.unwrap().reveal().unwrap(), " 007 ");
    let large = config.large_payloads.unwrap();
    assert_eq!((&*large.bucket, &*large.prefix), ("bucket", "a/b"));
    assert_eq!(large.threshold_bytes, 16_000_000);
}

#[test]
fn kafka_properties_are_passed_on_under_one_name_each() {
    let text = "[kafka.properties]\nacks = 'all'\nlinger.ms = 5\n'compression.codec' = 'gzip'\n\
                ssl.ca.location = 'ca.pem'\nsasl.password = 'old'\ntopic.request.timeout.ms = 9";
    let variables = [
        ("KAFKA__PROPERTIES__COMPRESSION_TYPE", "zstd"),
        ("KAFKA__PROPERTIES__SASL_PASSWORD_FILE", "secret"),
        ("KAFKA__PROPERTIES__SASL__USERNAME", "Relay"),
    ];
    let expected = [
        "compression.codec=zstd",
        "linger.ms=5",
        "request.timeout.ms=9",
        "sasl.password</etc/relay/secret",
        "sasl.username=Relay",
        "ssl.ca.location=/etc/relay/ca.pem",
    ];
    assert_eq!(properties(&with(text, &variables).unwrap()), expected);
}

#[test]
fn a_login_moves_out_of_the_registry_url() {
    let config = with("registry.url = 'https://u:p%40ss@host/apis/v7/'", &[]).unwrap();
    let registry = config.registry.unwrap();
    assert_eq!(registry.url, "https://host/apis/v7");
    let Some(RegistryLogin::Basic { username, password }) = registry.login else { panic!() };
    assert_eq!((&*username, &*password.reveal().unwrap()), ("u", "p@ss"));
}

#[test]
fn schema_commands_need_no_servers() {
    let document = Document::parse("encoding.schemas = 'schemas'", "").unwrap();
    assert!(build(&document, Path::new(""), Purpose::Schemas).unwrap().registry.is_none());
    assert!(build(&document, Path::new(""), Purpose::Relay).is_err());
}

#[test]
fn each_mistake_names_its_key_and_its_fix() {
    for (text, expected) in [
        ("postgres.ulr = 'x'", "did you mean postgres.url?"),
        ("postgresql.slot = 'x'", "did you mean postgres.slot?"),
        ("kafka.propertys.sasl.username = 'x'", "did you mean kafka.properties.sasl.username?"),
        ("[http]\ndelivery = 'x'", "did you mean delivery? It goes above"),
        ("outbox.payload = 'x'", "did you mean outbox.columns.payload?"),
        ("http.zebra = 1", "[http] takes listen"),
        ("postgres = 'x'", "write [postgres]"),
        ("name = 'Shop'", "lower-case"),
        ("name = 'a b'", "lower-case"),
        ("delivery = 'exactly once'", "did you mean \"exactly-once\"?"),
        ("postgres.timeout = 10", "give it a unit"),
        ("postgres.timeout = '1s'", "from \"2s\""),
        ("postgres.slot = 'a-b'", "legal slot name"),
        ("postgres = { password = 'a', password_file = 'b' }", "both set"),
        ("outbox.topic = 'a.{b'", "brace"),
        ("outbox.topic = 'a.${routedByValue}'", "'$'"),
        ("outbox.topic = 'a b.{c}'", "legal topic name"),
        ("outbox.topic = 'postrider.shop-prod.checkpoint'", "same topic"),
        ("outbox.table = 'a.b.c'", "schema.table"),
        ("outbox.columns.id = true", "or false"),
        ("outbox.headers = ['a:id']", "relay's own"),
        ("outbox.headers = ['a', 'b:a']", "number 2, that repeats"),
        ("outbox.topic_pattern = '(.*)'", "without outbox.topic_replacement"),
        ("outbox = { topic = 'a', topic_pattern = 'a' }", "exactly one"),
        ("outbox = { topic_pattern = 'a', topic_replacement = '$1' }", "names a group"),
        ("outbox = { table = 'a', message_prefix = 'a' }", "an [[outbox]] each"),
        ("outbox = { message_prefix = 'a', retention = '7d' }", "no rows to remove"),
        ("outbox.expand = true", "outbox.style = \"debezium\""),
        ("encoding.format = 'json-with-schema'", "outbox.style = \"debezium\""),
        ("outbox = { style = 'debezium', envelope = ['a:payload'] }", "repeats a field"),
        ("outbox = { style = 'debezium', envelope = ['a'], expand = true }", "a declared one"),
        ("outbox = { style = 'debezium', expand = true, encoding.format = 'raw' }", "structure"),
        ("outbox = { style = 'debezium', expand_keeps = ['null'] }", "\"empty-arrays\""),
        ("outbox.retention = '7'", "not a duration"),
        ("outbox.retention = '7d'\noutbox.columns.created_at = false", "how old a row is"),
        ("[[outbox]]\n[[outbox]]\ntable = 'outbox'", "number 2 names public.outbox a second"),
        ("tables = { include = 'shop.a', exclude_columns = 'a.b' }", "does not choose"),
        (
            "tables = { include = '/a.*/', exclude_columns = 'a.b.c, b.b.c' }",
            "number 2, that is of",
        ),
        ("kafka.brokers = 'a:9092 b:9092'", "host:port"),
        ("kafka.topics.partitions = 0", "from 1 to"),
        ("kafka.properties.acks = 1", "can be lost"),
        ("kafka.properties.topic.request.required.acks = 0", "can be lost"),
        ("kafka.properties.delivery.timeout.ms = 5000", "gap"),
        ("kafka.properties.max.in.flight.requests.per.connection = 6", "reorder"),
        ("kafka.properties.sasl.pasword = 'x'", "did you mean sasl.password?"),
        ("kafka.properties.compression.type = 'zip'", "does not accept"),
        ("kafka.properties = { linger.ms = 1, 'linger.ms' = 2 }", "set twice"),
        ("kafka.properties = { linger.ms = 1, queue.buffering.max.ms = 2 }", "another name"),
        ("registry.url = 'registry:8081'", "https://host:8081"),
        ("registry.url = 'http://a:1,http://b:1'", "one address"),
        ("registry.username = 'u'", "registry.password is not set"),
        ("encoding.assume_timezone = 'UTC+3'", "\"-03:00\""),
        ("large_payloads.threshold = '1MB'", "large_payloads.url is not set"),
        ("large_payloads.url = 's3://b/../c'", "s3://bucket/prefix"),
        ("http.listen = 9464", "127.0.0.1:9464"),
        ("\n\nname = “shop”", "line 3"),
    ] {
        let fault = with(text, &[]).expect_err(text);
        assert!(fault.kind == FaultKind::Config && fault.fix.is_some(), "{text}: {fault}");
        assert!(fault.to_string().contains(expected), "{text}: {fault}");
    }
}

#[test]
fn no_key_repeats_a_secret_in_its_error() {
    let values =
        ["\"a://u:1/hunter2@{\"", "[[\"hunter2\"]]", "hunter2", "\"hunter2", "\"\\hunter2\""];
    let mut refused = 0;
    for key in KEYS.iter().map(|key| key.replace('*', "linger.ms")) {
        for fault in values.iter().filter_map(|value| with(&format!("{key} = {value}"), &[]).err())
        {
            assert!(!fault.to_string().contains("hunter"), "{fault}");
            refused += 1;
        }
    }
    assert!(refused > KEYS.len() * 4);
}

/// A nested list is invalid for every key, so a key that accepts one is never read.
#[test]
fn every_listed_key_is_read() {
    for key in KEYS.iter().map(|key| key.replace('*', "linger.ms")) {
        let variables: &[_] = match key.split_once('.') {
            Some(("large_payloads", name)) if name != "url" => &[("LARGE_PAYLOADS__URL", "s3://b")],
            Some(("tables", name)) if name.starts_with("rules.") && name != "rules.match" => {
                &[("TABLES__INCLUDE", "t"), ("TABLES__RULES__MATCH", "t")]
            }
            Some(("tables", name)) if name != "include" => &[("TABLES__INCLUDE", "t")],
            _ => &[],
        };
        let fault = with(&format!("{key} = [[]]"), variables).expect_err(&key);
        assert!(fault.what.contains(&key), "{key}: {fault}");
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let text = "name = 'é'\n[[outbox]]\ntable = '\"é\".b'\ntopic = 'a{é}'\nheaders = ['é:b']\n";
    let characters: Vec<char> = text.chars().collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..1000 {
        let mut damaged = characters.clone();
        for _ in 0..2 {
            damaged[random.usize(..characters.len())] =
                characters[random.usize(..characters.len())];
        }
        accepted += usize::from(with(&String::from_iter(damaged), &[("NAME", "a")]).is_ok());
    }
    assert!((1..1000).contains(&accepted));
}

/// A choice is spelt as its variant is named, so renaming a variant would change the file format.
#[test]
fn choices_keep_their_spelling() {
    for (key, choices) in [
        ("bad_events.policy", "hold-key dead-letter stop"),
        ("registry.subject", "topic-record topic record"),
        ("outbox.existing_rows", "publish skip"),
        ("encoding.format", "avro avro-wrapped json json-with-schema json-schema protobuf raw"),
        ("encoding.key_format", "text json json-with-schema avro"),
        ("tables.format", "avro json json-with-schema"),
        ("tables.key_format", "avro json json-with-schema text"),
        ("tables.decimals", "precise string double"),
        (
            "tables.times",
            "adaptive adaptive-time-microseconds connect microseconds nanoseconds iso",
        ),
        ("tables.binary", "bytes base64 base64-url hex"),
        ("tables.unknown_types", "text bytes omit"),
    ] {
        let fault = with(&format!("outbox.table = 'o'\ntables.include = 't'\n{key} = '?'"), &[]);
        let fix = format!("write one of \"{}\"", choices.replace(' ', "\", \""));
        assert_eq!(fault.unwrap_err().fix, Some(fix));
    }
}

#[test]
fn every_example_loads() {
    let page = include_str!("../../docs/reference/configuration.md");
    let blocks = page.split("```toml").skip(1).filter_map(|rest| rest.split("```").next());
    assert_eq!(blocks.filter_map(|example| with(example, &[]).err()).collect::<Vec<_>>(), []);
    assert_eq!(parse(include_str!("../../config/postrider.toml")).unwrap().name, "shop");
}
