//! The BEGIN and END records of a transaction, in Debezium's form.

use super::metadata::transaction_id;
use crate::codec::connect::{Kind, Notation, Nullability, Schema, ValueWriter};
use crate::codec::{self, Buffers, EncodeError, Encoder, TableFrame};
use crate::config::{Release, Tables};
use crate::model::{Lsn, Record, TableName};

/// The start or the end of a transaction.
#[derive(Hash)]
pub struct Boundary<'a> {
    pub xid: u32,
    pub commit_lsn: Lsn,
    pub commit_time_ms: i64,
    /// How many changes of each table it has. `None` for its start.
    pub counts: Option<&'a [(TableName, u64)]>,
}

impl Boundary<'_> {
    pub fn id(&self) -> String {
        transaction_id(self.xid, self.commit_lsn)
    }

    pub fn status(&self) -> &'static str {
        if self.counts.is_some() { "END" } else { "BEGIN" }
    }
}

pub struct TransactionFormat {
    /// Stands where a change has its table.
    pub name: TableName,
    pub topic: String,
    key: (Notation, TableFrame),
    value: (Notation, TableFrame),
    has_time: bool,
}

impl TransactionFormat {
    /// `None` unless `tables.transaction_metadata` is on.
    pub fn new(tables: &Tables) -> Option<TransactionFormat> {
        let topic = tables.transaction_topic.clone()?;
        let is_modern = tables.records.release >= Release(2, 0);
        let structure = |name: &str, fields: Vec<(&str, Schema)>| Schema {
            version: is_modern.then_some(1),
            ..Schema::structure(name, fields)
        };
        let [string, long] = [Kind::String, Kind::Int64].map(Schema::of);
        let count = structure(
            "event.collection",
            vec![("data_collection", string.clone()), ("event_count", long.clone())],
        );
        let count = Schema { name: count.name.clone().filter(|_| is_modern), ..count }.optional();
        let mut fields = vec![
            ("status", string.clone()),
            ("id", string.clone()),
            ("event_count", long.clone().optional()),
            ("data_collections", Schema::of(Kind::Array(count.into())).optional()),
        ];
        fields.extend(is_modern.then_some(("ts_ms", long)));
        let key =
            structure("io.debezium.connector.common.TransactionMetadataKey", vec![("id", string)]);
        let value = structure("io.debezium.connector.common.TransactionMetadataValue", fields);
        let framed = |format, schema: &Schema, row| {
            let codec = codec::of(format);
            (codec.notation(), TableFrame::new(codec.framer(), &topic, schema, row))
        };
        Some(TransactionFormat {
            name: TableName { schema: "pg_transaction".into(), name: "metadata".into() },
            key: framed(tables.records.key_format, &key, None),
            // No field of this schema may become optional.
            value: framed(tables.records.format, &value, Some(Schema::of(Kind::Struct([].into())))),
            has_time: is_modern,
            topic,
        })
    }

    pub fn encode<'a>(
        &'a self,
        encoder: &'a mut Encoder,
        boundary: &Boundary<'_>,
    ) -> Result<Record<'a>, EncodeError> {
        let (Buffers { key, value, schemas, .. }, id) = (encoder.buffers(), boundary.id());
        let key = self.key.1.write((schemas, &self.topic), key, |_, out| {
            let mut writer = ValueWriter::new(self.key.0, out);
            writer.open_struct();
            writer.member("id", true);
            writer.string(&id);
            writer.close_struct();
            Ok(())
        })?;
        let value = self.value.1.write((schemas, &self.topic), value, |_, out| {
            self.write_value(boundary, &id, &mut ValueWriter::new(self.value.0, out));
            Ok(())
        })?;
        Ok(Record { key: Some(key), value: Some(value), extra_header: None })
    }

    fn write_value(&self, boundary: &Boundary<'_>, id: &str, writer: &mut ValueWriter) {
        writer.open_struct();
        writer.member("status", true);
        writer.string(boundary.status());
        writer.member("id", false);
        writer.string(id);
        match boundary.counts {
            Some(counts) => write_counts(counts, writer),
            None => ["event_count", "data_collections"].into_iter().for_each(|name| {
                writer.member(name, false);
                writer.null(Nullability::NullFirst);
            }),
        }
        if self.has_time {
            writer.member("ts_ms", false);
            writer.integer(boundary.commit_time_ms);
        }
        writer.close_struct();
    }
}

fn write_counts(counts: &[(TableName, u64)], writer: &mut ValueWriter) {
    writer.member("event_count", false);
    writer.present(Nullability::NullFirst);
    writer.integer(counts.iter().map(|(_, count)| count.cast_signed()).sum());
    writer.member("data_collections", false);
    writer.present(Nullability::NullFirst);
    let mut list = writer.open_list();
    for (table, count) in counts {
        writer.item(&mut list);
        writer.present(Nullability::NullFirst);
        writer.open_struct();
        writer.member("data_collection", true);
        writer.string(&table.to_string());
        writer.member("event_count", false);
        writer.integer(count.cast_signed());
        writer.close_struct();
    }
    writer.close(list);
}
