//! `postrider tail`: events as they arrive, decoded.

use std::collections::BTreeMap;
use std::path::Path;

use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{flags, output};
use crate::codec::DecodedAs;
use crate::config;
use crate::inspect::carries_events;
use crate::kafka::TailConsumer;
use crate::model::REFERENCE_HEADER;
use crate::model::{Fault, printable};
use crate::registry::Decoder;
use crate::storage::Reference;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to read [default: every topic of the outboxes and the tables, new ones included]
    #[arg(value_parser = flags::topic_name)]
    topic: Option<String>,
    /// Start with the oldest events, and not with the next one
    #[arg(long)]
    from_beginning: bool,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print each event as a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = config::load(config_file)?;
    let mut decoder = Decoder::new(&config)?;
    let is_wanted = |topic: &str| args.topic.is_some() || carries_events(&config, topic);
    let mut tail =
        TailConsumer::start(&config.kafka, args.topic.clone(), is_wanted, args.from_beginning)
            .await?;
    match tail.topics().join(", ") {
        none if none.is_empty() => output::note("Waiting for the topic to be created."),
        topics => output::note(format_args!("Following {}.", printable(&topics))),
    }
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        let message = tail.next().await?;
        let line = Line::decode(&message, &mut decoder).await;
        if args.json {
            output::json_line(&line)?;
        } else {
            output::line(printable(&line.text()))?;
        }
        if output::is_stdout_closed() {
            break;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Line<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: Option<String>,
    id: Option<String>,
    key: Option<Box<RawValue>>,
    key_encoding: DecodedAs,
    headers: BTreeMap<&'a str, Option<String>>,
    value: Option<Box<RawValue>>,
    value_encoding: DecodedAs,
    schema_id: Option<u32>,
    record: Option<String>,
    reference: Option<Reference>,
    error: Option<String>,
}

impl<'a> Line<'a> {
    async fn decode(message: &'a OwnedMessage, decoder: &mut Decoder) -> Line<'a> {
        let mut headers = BTreeMap::new();
        for header in message.headers().into_iter().flat_map(Headers::iter) {
            let text = header.value.map(|value| String::from_utf8_lossy(value).into_owned());
            headers.entry(header.key).or_insert(text);
        }
        let topic = message.topic();
        let is_reference = headers.contains_key(REFERENCE_HEADER.0);
        let key = decoder.key(topic, message.key()).await;
        let value = decoder.value(topic, message.payload(), is_reference).await;
        let millis = message.timestamp().to_millis();
        let timestamp = millis.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
        let value_error = value.error.map(|error| format!("cannot decode the value: {error}"));
        Line {
            topic,
            partition: message.partition(),
            offset: message.offset(),
            timestamp: timestamp.map(|timestamp| format!("{timestamp:.3}")),
            id: headers.get("id").cloned().flatten(),
            key: key.json,
            key_encoding: key.decoded_as,
            headers,
            value: value.json,
            value_encoding: value.decoded_as,
            schema_id: value.schema_id,
            record: value.record,
            reference: value.reference,
            error: value_error.or(key.error.map(|error| format!("cannot decode the key: {error}"))),
        }
    }

    fn text(&self) -> String {
        let event_type = self.headers.get("type").cloned().flatten().or(self.record.clone());
        let value = self.value.as_ref().map_or("(tombstone)", |value| value.get());
        let parts = [
            self.timestamp.clone(),
            Some(format!("{}[{}]@{}", self.topic, self.partition, self.offset)),
            self.key.as_ref().map(|key| format!("key={key}")),
            self.id.as_ref().map(|id| format!("id={id}")),
            event_type,
            self.reference.as_ref().map(|it| format!("(stored, {} bytes)", it.size)),
            self.error.as_ref().map(|error| format!("({error})")),
            (self.value_encoding == DecodedAs::Base64).then(|| "(base64)".to_owned()),
            Some(value.to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
