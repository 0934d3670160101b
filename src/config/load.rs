//! Builds a validated `Config` from the file and the environment.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use super::document::{self, Document};
use super::names::{self, TopicPart};
use super::secret::{Secret, reveal};
use super::services::{self, RegistryLogin};
use super::settings::{BadEvents, Config, Policy};
use super::values::{Values, invalid, missing, variants};
use super::{environment, kafka, outbox, tables};
use crate::model::{Delivery, Fault, printable};

pub const DEFAULT_FILE: &str = "postrider.toml";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Relay,
    Schemas,
    Rows,
}

/// Reads `file`, or else `postrider.toml` if it exists, and applies the environment's overrides.
pub fn load(file: Option<&Path>) -> Result<Config, Fault> {
    read(file, Purpose::Relay).and_then(with_readable_secrets)
}

/// Like [`load`], for a file whose `text` has been read.
pub(super) fn load_text(path: &Path, text: &str) -> Result<Config, Fault> {
    let document = with_environment(text, &printable(&path.display().to_string()))?;
    build_and_check(&document, path, Purpose::Relay).and_then(with_readable_secrets)
}

fn with_readable_secrets(config: Config) -> Result<Config, Fault> {
    let services::Postgres { url, replica_url, password, .. } = &config.postgres;
    let postgres = [Some(url), replica_url.as_ref(), password.as_ref()];
    let storage = config.large_payloads.as_ref().and_then(|large| large.access_key.as_ref());
    let secrets = postgres.into_iter().flatten().chain(config.kafka.properties.values());
    let secrets = secrets.chain(config.kafka.oauth.iter().flat_map(|oauth| oauth.secrets()));
    let secrets = secrets.chain(config.otlp.iter().flat_map(|otlp| otlp.headers.values()));
    for secret in secrets.chain(storage.map(|(_, secret)| secret)).chain(&config.http_token) {
        reveal(secret)?;
    }
    Ok(config)
}

/// Like [`load`], for commands that only work on schemas. The name, PostgreSQL, Kafka and the
/// registry may be absent; `postgres.url` and `kafka.brokers` are then empty.
pub fn load_for_schemas(file: Option<&Path>) -> Result<Config, Fault> {
    read(file, Purpose::Schemas)
}

/// Like [`load_for_schemas`], for commands that read the outboxes' rows. The schema folder may be
/// missing too.
pub fn load_for_rows(file: Option<&Path>) -> Result<Config, Fault> {
    read(file, Purpose::Rows)
}

/// Parses and validates `text`, without the environment or the files that it names.
pub fn parse(text: &str) -> Result<Config, Fault> {
    build(&Document::parse(text, DEFAULT_FILE)?, Path::new(""), Purpose::Relay)
}

/// The password for PostgreSQL that the environment gives, for a command that has no file yet.
pub fn password_in_environment() -> Result<Option<Secret>, Fault> {
    let document = with_environment("", DEFAULT_FILE)?;
    Values { entries: &document.shared, folder: Path::new("") }.secret("postgres.password")
}

/// `http.listen` as the environment gives it, or its default.
pub fn listen_in_environment() -> Result<Option<SocketAddr>, Fault> {
    let document = with_environment("", DEFAULT_FILE)?;
    http_listen(Values { entries: &document.shared, folder: Path::new("") })
}

fn with_environment(text: &str, source: &str) -> Result<Document, Fault> {
    let mut document = Document::parse(text, source)?;
    environment::apply(&mut document, std::env::vars_os())?;
    Ok(document)
}

fn read(file: Option<&Path>, purpose: Purpose) -> Result<Config, Fault> {
    let path = file.unwrap_or(Path::new(DEFAULT_FILE));
    let source = printable(&path.display().to_string());
    let has_file = file.is_some() || path.symlink_metadata().is_ok();
    let text = if has_file { document::read_text(path, &source)? } else { String::new() };
    let document = with_environment(&text, &source)?;
    let lacks_name = matches!(purpose, Purpose::Relay) && !document.shared.contains_key("name");
    if !has_file && (document.shared.is_empty() || lacks_name) {
        return Err(Fault::config(format!("there is no {DEFAULT_FILE} here")).fix(
            "run `postrider init`, pass --config FILE, or set POSTRIDER_NAME and the other keys \
             in the environment",
        ));
    }
    build_and_check(&document, path, purpose)
}

fn build_and_check(document: &Document, path: &Path, purpose: Purpose) -> Result<Config, Fault> {
    let config = build(document, path.parent().unwrap_or(Path::new("")), purpose)?;
    check_registry_secrets(&config)?;
    if purpose != Purpose::Rows {
        check_schema_folders(&config)?;
    }
    Ok(config)
}

pub(super) fn build(document: &Document, folder: &Path, purpose: Purpose) -> Result<Config, Fault> {
    let values = Values { entries: &document.shared, folder };
    let require = |is_set: bool, key, example| match purpose {
        Purpose::Relay if !is_set => Err(missing(key, example)),
        _ => Ok(()),
    };
    let name = values.parsed("name", |name| {
        match names::topic(&format!("postrider.{name}.checkpoint")) {
            Ok(_) => Ok(name.to_owned()),
            Err(_) => invalid(
                "does not give legal slot and topic names",
                "use lower-case letters, digits, '-' and '_', at most 53 of them",
            ),
        }
    })?;
    require(name.is_some(), "name", "shop-prod")?;
    let name = name.unwrap_or_else(|| "unnamed".into());
    let url = values.secret("postgres.url")?;
    if url.is_none() && purpose != Purpose::Schemas {
        return Err(missing("postgres.url", "postgres://user@host/database"));
    }

    let deliveries =
        [("at-least-once", Delivery::AtLeastOnce), ("exactly-once", Delivery::ExactlyOnce)];
    let postgres = services::postgres(values, &name, url.unwrap_or(Secret::Text(String::new())))?;
    let tables = tables::read(values, &document.rules, &name, &postgres)?;
    // The default outbox applies only if the relay would otherwise have nothing to publish.
    let has_outbox = tables.is_none() || document.outboxes.iter().any(|keys| !keys.is_empty());
    let config = Config {
        delivery: values.choice("delivery", &deliveries)?.unwrap_or(Delivery::AtLeastOnce),
        shutdown_timeout: values
            .duration("shutdown_timeout", Duration::ZERO..=Duration::from_hours(1))?
            .unwrap_or(Duration::from_secs(10)),
        postgres,
        outboxes: outbox::read_all(
            values,
            &name,
            if has_outbox { &document.outboxes } else { &[] },
        )?,
        tables,
        kafka: kafka::read(values, &name)?,
        registry: services::registry(values)?,
        bad_events: bad_events(values)?,
        large_payloads: services::large_payloads(values)?,
        http_listen: http_listen(values)?,
        http_token: values.secret("http.token")?,
        consumer_lag_metric: values.boolean("metrics.consumer_lag")?.unwrap_or(false),
        otlp: services::otlp(values)?,
        name,
    };
    require(!config.kafka.brokers.is_empty(), "kafka.brokers", "host:9092")?;
    if let Some(section) = config.section_with_registry() {
        require(config.registry.is_some(), "registry.url", "http://host:8081").map_err(
            |fault| {
                fault.why(format!(
                    "Avro needs a schema registry, as Protobuf and JSON Schema do; {section}.format = \"json\" does not."
                ))
            },
        )?;
    }
    check_topics_differ(values, &config)?;
    Ok(config)
}

fn bad_events(values: Values) -> Result<BadEvents, Fault> {
    Ok(BadEvents {
        policy: values.choice("bad_events.policy", &variants())?.unwrap_or(Policy::HoldKey),
        max_open: values.number("bad_events.max_open", 1..=1_000_000_000)?.unwrap_or(100_000),
        topic: values.parsed("bad_events.topic", names::topic)?,
        keep_closed: match values.is_false("bad_events.keep_closed") {
            true => None,
            false => values.duration(
                "bad_events.keep_closed",
                Duration::from_secs(1)..=Duration::from_hours(24 * 3650),
            )?,
        },
    })
}

fn http_listen(values: Values) -> Result<Option<SocketAddr>, Fault> {
    let key = "http.listen";
    if values.is_false(key) {
        return Ok(None);
    }
    let Some(text) = values.scalar(key)? else {
        return Ok(Some((Ipv4Addr::LOCALHOST, 9464).into()));
    };
    text.trim().replace("localhost:", "127.0.0.1:").parse().map(Some).map_err(|_| {
        let fix = "write \"127.0.0.1:9464\", \"0.0.0.0:9464\" for all addresses, or false";
        values.fault(key, "is not an address with a port", fix)
    })
}

fn check_topics_differ(values: Values, config: &Config) -> Result<(), Fault> {
    let carries_events = |topic: &String| {
        config.outboxes.iter().any(|outbox| outbox.topic == [TopicPart::Text(topic.clone())])
    };
    let (checkpoint, notices) = (&config.kafka.checkpoint_topic, config.bad_events.topic.as_ref());
    let (key, other) = if carries_events(checkpoint) {
        ("kafka.checkpoint_topic", "outbox.topic")
    } else if notices == Some(checkpoint) {
        ("bad_events.topic", "kafka.checkpoint_topic")
    } else if notices.is_some_and(carries_events) {
        ("bad_events.topic", "outbox.topic")
    } else {
        return Ok(());
    };
    Err(values.fault(key, format!("is the same topic as {other}"), "give each its own topic"))
}

fn check_registry_secrets(config: &Config) -> Result<(), Fault> {
    if let Some(RegistryLogin::Basic { password: secret, .. } | RegistryLogin::Bearer(secret)) =
        config.registry.as_ref().and_then(|registry| registry.login.as_ref())
    {
        reveal(secret)?;
    }
    for part in config.registry.iter().flat_map(|registry| registry.tls.parts()).flatten() {
        reveal(part)?;
    }
    Ok(())
}

fn check_schema_folders(config: &Config) -> Result<(), Fault> {
    let encodings = config.outboxes.iter().map(|outbox| &outbox.encoding);
    let declared = encodings.filter(|encoding| encoding.has_format(|it| it.has_language()));
    for folder in declared.filter_map(|encoding| encoding.schemas.as_ref()) {
        if let Err(error) = std::fs::read_dir(folder) {
            let folder = printable(&folder.display().to_string());
            return Err(Fault::config(format!("cannot read encoding.schemas, {folder}: {error}"))
                .fix(
                    "name a folder of schema files, or have `postrider schema draft` write them; a \
                 relative path starts at the configuration file's folder",
                ));
        }
    }
    Ok(())
}
