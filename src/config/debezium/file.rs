//! Reads the configuration of a connector and its worker from JSON, properties or YAML.

use std::path::Path;

use java_properties::{LineContent, PropertiesIter};
use serde_json::{Map, Value};

use super::options::{Properties, flat};
use super::{confluent_cloud, server, strimzi, yaml};
use crate::config::document;
use crate::config::release::Release;
use crate::model::{Fault, decode_text, printable};

const POSTGRES_CONNECTOR: [&str; 3] =
    ["io.debezium.connector.postgresql.PostgresConnector", "PostgresConnector", "Postgres"];

/// Any other name without a dot is a stray line, and may be the rest of a password.
const NAMES_WITHOUT_DOT: [&str; 7] =
    ["name", "transforms", "predicates", "converters", "listeners", "acks", "retries"];

const WORKER_PREFIXES: [&str; 5] =
    ["bootstrap.servers", "key.converter", "value.converter", "producer.", "security.protocol"];

pub struct Request<'a> {
    pub file: &'a Path,
    /// The name of the connector to import, if the file has several.
    pub connector: Option<&'a str>,
    pub worker: Option<&'a Path>,
    pub brokers: Option<&'a str>,
    pub release: Option<Release>,
}

/// What runs the connector.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    Connect,
    Strimzi,
    Server,
    ConfluentCloud,
}

#[derive(Default)]
struct Contents {
    platform: Platform,
    connectors: Vec<Properties>,
    workers: Vec<Properties>,
}

/// Returns the connector's options, and the worker's if they are known.
pub fn read(request: &Request) -> Result<(Platform, Properties, Option<Properties>), Fault> {
    let Contents { mut platform, connectors, mut workers } = contents(request.file)?;
    let connector = choose(connectors, request)?;
    if confluent_cloud::CLASSES.contains(&connector["connector.class"].trim()) {
        platform = Platform::ConfluentCloud;
    }
    // These two have no worker, so one that is given must not change their records.
    if matches!(platform, Platform::Server | Platform::ConfluentCloud) {
        return Ok((platform, connector, None));
    }
    let Some(path) = request.worker else {
        workers.retain(|worker| worker.contains_key(strimzi::CLUSTER));
        return Ok((platform, connector.clone(), strimzi::worker_of(&connector, workers)));
    };
    let workers = contents(path)?.workers;
    let worker = strimzi::worker_of(&connector, workers).ok_or_else(|| {
        Fault::config(format!("{} does not hold this connector's worker", shown(path)))
            .fix("give --worker the properties of Kafka Connect, or Strimzi's KafkaConnect")
    })?;
    Ok((platform, connector, Some(worker)))
}

fn shown(path: &Path) -> String {
    printable(&path.display().to_string())
}

fn choose(mut connectors: Vec<Properties>, request: &Request) -> Result<Properties, Fault> {
    let source = shown(request.file);
    if connectors.is_empty() {
        return Err(Fault::config(format!(
            "{source} holds no connector: it has no connector.class"
        ))
        .fix("give a connector's JSON or properties, or Strimzi's KafkaConnector"));
    }
    let classes = [&POSTGRES_CONNECTOR[..], &confluent_cloud::CLASSES].concat();
    connectors.retain(|it| classes.contains(&it["connector.class"].trim()));
    if connectors.is_empty() {
        return Err(Fault::config(format!("connector.class in {source} is not supported"))
            .fix(format!("the relay replaces only {}", POSTGRES_CONNECTOR[0])));
    }
    let name = |connector: &Properties| connector.get("name").cloned().unwrap_or_default();
    let names = printable(&connectors.iter().map(name).collect::<Vec<_>>().join(", "));
    connectors.retain(|it| request.connector.is_none_or(|chosen| name(it) == chosen));
    let problem = match connectors.len() {
        1 => return Ok(connectors.remove(0)),
        0 => "no connector of that name",
        _ => "several connectors",
    };
    Err(Fault::config(format!("{source} holds {problem}"))
        .fix(format!("choose one with --connector: {names}")))
}

fn contents(path: &Path) -> Result<Contents, Fault> {
    let source = shown(path);
    let bytes =
        document::read_bytes(path, &source).map_err(|it| it.fix("name a connector's file"))?;
    // Java's properties files are in ISO 8859-1.
    let text =
        decode_text(bytes.clone()).unwrap_or_else(|| bytes.into_iter().map(char::from).collect());
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    let is_yaml = path.extension().is_some_and(|it| it == "yaml" || it == "yml")
        || text.lines().any(|line| {
            ["kind:", "apiVersion:", "config:"].iter().any(|it| line.trim_start().starts_with(it))
        });
    let documents = if text.trim_start().starts_with(['{', '[']) {
        let documents = serde_json::Deserializer::from_str(&text).into_iter();
        let documents = documents.collect::<Result<_, _>>();
        documents.map_err(|error| format!("is not valid JSON: {error}"))
    } else if is_yaml {
        yaml::documents(&text)
    } else {
        properties(&text).map(|properties| vec![Value::Object(properties)])
    };
    let mut contents = Contents::default();
    let collected = documents
        .and_then(|documents| documents.iter().try_for_each(|it| contents.collect(it, None)));
    collected.map(|()| contents).map_err(|problem| {
        Fault::config(format!("{source} {}", printable(&problem))).fix(likely_fix(&text))
    })
}

fn likely_fix(text: &str) -> &'static str {
    let has_line = |starts: &[&str]| {
        text.lines()
            .any(|line| starts.iter().any(|it| line.trim_start_matches(' ').starts_with(it)))
    };
    let bare: String = text.split_whitespace().collect();
    if has_line(&["```"]) {
        "remove the lines with ```"
    } else if text.contains(['“', '”', '‘', '’', '\u{A0}']) {
        "replace its curly quotes and no-break spaces with plain ones"
    } else if has_line(&["//", "/*"]) {
        "remove the comments, which JSON does not have"
    } else if bare.contains(",}") || bare.contains(",]") {
        "remove the comma after the last member"
    } else if has_line(&["\t"]) && !bare.starts_with(['{', '[']) {
        "indent with spaces, not with tabs"
    } else if bare.contains("connector.class=\"") || bare.contains("bootstrap.servers=\"") {
        "remove the quotes around the values, which Java would keep"
    } else {
        "correct it, or save what Kafka Connect answers to GET /connectors/NAME"
    }
}

fn properties(text: &str) -> Result<Map<String, Value>, String> {
    // The parser assumes Latin-1 unless it finds a byte order mark.
    let marked = format!("\u{FEFF}{}", without_comments(text));
    let mut properties = Map::new();
    for line in PropertiesIter::new(marked.as_bytes()) {
        let line = line.map_err(|error| {
            format!("has a wrong \\u escape at line {}", error.line_number().unwrap_or_default())
        })?;
        let number = line.line_number();
        let LineContent::KVPair(name, value) = line.consume_content() else { continue };
        // Remarks, and the profiles of Debezium Server, start with a sign.
        let bare = name.trim_start_matches(['/', '%']);
        let is_name =
            bare.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-\"${}".contains(&it))
                && (bare.contains('.') || bare != name || NAMES_WITHOUT_DOT.contains(&bare));
        if !is_name {
            return Err(format!("has no option=value at line {number}"));
        }
        if ["connector.class", "bootstrap.servers"].contains(&&*name) && value.starts_with('"') {
            return Err(format!("has a value in quotes at line {number}"));
        }
        properties.insert(name, value.into());
    }
    Ok(properties)
}

/// Blanks out comment lines, because the parser reads escapes in comments and Java does not.
fn without_comments(text: &str) -> String {
    let mut continues = false;
    let lines = text.lines().map(|line| {
        let is_comment = !continues && line.trim_start().starts_with(['#', '!']);
        let kept = if is_comment { "" } else { line };
        continues = kept.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        format!("{kept}\n")
    });
    lines.collect::<String>() + "\n"
}

impl Contents {
    /// Collects the connectors and workers in `value`. `name` is the enclosing object's `name`
    /// member. The parsers bound the recursion depth.
    fn collect(&mut self, value: &Value, name: Option<&Value>) -> Result<(), String> {
        let members = match value {
            Value::Array(items) => return items.iter().try_for_each(|it| self.collect(it, None)),
            Value::Object(members) => members,
            _ => return Ok(()),
        };
        match value["kind"].as_str() {
            Some("KafkaConnector") => {
                self.platform = Platform::Strimzi;
                self.connectors.push(strimzi::connector(value)?);
            }
            Some("KafkaConnect") => self.workers.push(strimzi::worker(value)?),
            _ if members.contains_key(server::CLASS) => {
                self.platform = Platform::Server;
                self.connectors.push(server::connector(&flat(value)?)?);
            }
            _ if members.contains_key("connector.class") => {
                let mut connector = flat(value)?;
                connector.entry("connector.class".into()).or_default();
                if let Some(name) = name.and_then(Value::as_str) {
                    connector.insert("name".into(), name.into());
                }
                self.connectors.push(connector);
            }
            _ if members
                .keys()
                .any(|name| WORKER_PREFIXES.iter().any(|it| name.starts_with(it))) =>
            {
                self.workers.push(flat(value)?);
            }
            _ => members.values().try_for_each(|it| self.collect(it, members.get("name")))?,
        }
        Ok(())
    }
}
