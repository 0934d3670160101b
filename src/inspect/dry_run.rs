//! Encodes a row as the relay would, and registers and sends nothing.

use std::sync::Arc;
use std::time::Instant;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::codec::connect::Notation;
use crate::codec::{Codec, DecodedAs, EncodeError, Encoder, Rendered};
use crate::config::Config;
use crate::model::{BadEvent, Failure, Fault, POSITION_HEADER, Position, Time};
use crate::plan::{Captured, Origin, PlannedRow};
use crate::registry::DryRunSchemas;
use crate::telemetry::now_ms;

#[derive(Default, Serialize)]
pub struct Preview {
    pub table: String,
    pub topic: String,
    pub key: Option<Box<RawValue>>,
    pub key_encoding: DecodedAs,
    /// In order, and a name may repeat.
    pub headers: Vec<(String, Option<String>)>,
    pub value: Option<Box<RawValue>>,
    pub value_encoding: DecodedAs,
    /// Why the row would be a bad event.
    #[serde(serialize_with = "reason")]
    pub error: Option<BadEvent>,
}

fn reason<S: Serializer>(bad: &Option<BadEvent>, serializer: S) -> Result<S::Ok, S::Error> {
    bad.as_ref().map(|bad| &bad.reason).serialize(serializer)
}

pub struct DryRun<'a> {
    config: &'a Config,
    schemas: Arc<DryRunSchemas>,
    encoder: Encoder,
}

impl<'a> DryRun<'a> {
    pub fn new(config: &'a Config) -> Result<Self, Fault> {
        let schemas = Arc::new(DryRunSchemas::new(config)?);
        Ok(DryRun { config, encoder: Encoder::new(config, Some(schemas.clone())), schemas })
    }

    pub async fn record(
        &mut self,
        row: &PlannedRow<'_>,
        key_codec: &dyn Codec,
        position: Position,
    ) -> Result<Preview, Fault> {
        let now = Time { instant: Instant::now(), unix_ns: now_ms() * 1_000_000 };
        let origin = Origin { position, commit_time_ms: now.unix_ms(), lineage: "" };
        let Captured { event, bad_event } = row.event(origin, now);
        let (table, topic) = (row.table.to_string(), event.topic.to_string());
        let preview = Preview { table, topic, ..Preview::default() };
        if let Some(bad) = bad_event {
            return Ok(Preview { error: Some(bad), ..preview });
        }
        let record = loop {
            match row.encode(&mut self.encoder, &event, now) {
                Ok(record) => break record,
                Err(EncodeError::NeedsSchema(spec)) => self.schemas.resolve(spec).await,
                Err(EncodeError::Failure(Failure::Fault(fault))) => return Err(fault),
                Err(EncodeError::Failure(Failure::Bad(bad))) => {
                    return Ok(Preview { error: Some(bad), ..preview });
                }
            }
        };
        let render = |bytes: Option<&[u8]>, plain: fn(&[u8]) -> Rendered| {
            let rendered = bytes.map(|it| self.schemas.render(it).unwrap_or_else(|| plain(it)));
            rendered.map_or((None, DecodedAs::Null), |it| (it.json, it.decoded_as))
        };
        let is_json = key_codec.notation() == Notation::Json;
        let (key, key_encoding) =
            render(record.key, if is_json { Rendered::json_or_text } else { Rendered::text });
        let (value, value_encoding) = render(record.value, Rendered::json_or_text);
        let position = row.position_text(&event);
        let own = self.config.kafka.position_header.then_some((POSITION_HEADER, &*position));
        let headers = row.headers(&event, [own, record.extra_header]).into_iter();
        let headers = headers.map(|(name, value)| (name.into(), value.map(Into::into))).collect();
        Ok(Preview { key, key_encoding, headers, value, value_encoding, ..preview })
    }
}
