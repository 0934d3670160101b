//! Schemas for encoding records that are only shown. Nothing is registered.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use schema_registry_converter::schema_registry_common::{BytesResult, get_bytes_result};
use serde_json::value::RawValue;

use super::catalog::Catalog;
use super::client::Registry;
use super::folder::Files;
use super::subject;
use super::writers::{Query, Writers, pinned_version};
use crate::codec::avro::Plan;
use crate::codec::{self, DecodedAs, Part, Rendered, SchemaSource, Schemas, Writer, WriterSpec};
use crate::config::Config;
use crate::model::{BadEvent, BadKind, Failure, Fault, lock};

/// Ids count down from here, so that no registry's id is taken for one of them.
const FIRST_ID: u32 = u32::MAX;

pub struct DryRunSchemas {
    config: Config,
    /// For each outbox, the records in its schema folder.
    catalogs: Vec<Option<Catalog>>,
    known: Mutex<HashMap<WriterSpec, Result<Arc<Writer>, Failure>>>,
}

impl DryRunSchemas {
    pub fn new(config: &Config) -> Result<DryRunSchemas, Fault> {
        let catalogs = config.outboxes.iter().map(|outbox| {
            let source = codec::of(outbox.encoding.format).schema_source();
            let folder = outbox.encoding.schemas.as_deref();
            let folder = folder.filter(|_| source == SchemaSource::Declared);
            folder.map(|folder| Catalog::load(&Files::read(folder)?)).transpose()
        });
        let catalogs = catalogs.collect::<Result<_, _>>()?;
        Ok(DryRunSchemas { config: config.clone(), catalogs, known: Mutex::default() })
    }

    /// Finds a schema that the encoder needs. The registry is asked only for one that no file has.
    pub async fn resolve(&self, spec: WriterSpec) {
        let plan = self.plan(&spec).await;
        let mut known = lock(&self.known);
        let id = FIRST_ID - known.len() as u32;
        let writer = plan.map(|plan| Arc::new(Writer::new(&spec.topic, id, plan)));
        known.insert(spec, writer);
    }

    async fn plan(&self, spec: &WriterSpec) -> Result<Arc<Plan>, Failure> {
        let Part::Value { record, version } = &spec.part else {
            return Ok(spec.plan().expect("only the application's schemas lack a plan"));
        };
        let (topic, encoding) = (&spec.topic, &self.config.outboxes[spec.outbox].encoding);
        let registry = Registry::required_by(&self.config)?;
        let mut query = Query { topic, record: record.as_deref(), version: *version, encoding };
        if let Some(catalog) = &self.catalogs[spec.outbox] {
            let declared = catalog.find(query.record.unwrap_or(topic));
            let declared =
                declared.map_err(|it| BadEvent::new(BadKind::UnknownType, it.to_string()))?;
            let subject = subject::of_value(registry.settings.subject, topic, &declared.name);
            query.record = Some(&declared.name);
            query.version = version.or(pinned_version(encoding, &subject, query.record));
            if query.version.is_none() {
                return Ok(declared.schema.plan.clone());
            }
        }
        Ok(Writers::new(registry).fetch(&query).await?.plan)
    }

    /// Decodes a key or a value that was written with one of these schemas.
    pub fn render(&self, bytes: &[u8]) -> Option<Rendered> {
        let BytesResult::Valid(id, datum) = get_bytes_result(Some(bytes)) else { return None };
        let known = lock(&self.known);
        let writer = known.values().flatten().find(|writer| writer.id == id)?;
        let json = RawValue::from_string(writer.plan.decode(datum).ok()?).ok();
        Some(Rendered { json, decoded_as: DecodedAs::Avro })
    }
}

impl Schemas for DryRunSchemas {
    fn changes(&self) -> u64 {
        0
    }

    fn writer(&self, spec: &WriterSpec) -> Option<Result<Arc<Writer>, Failure>> {
        lock(&self.known).get(spec).cloned()
    }

    fn outage(&self, _: &WriterSpec) -> Option<Fault> {
        None
    }
}
