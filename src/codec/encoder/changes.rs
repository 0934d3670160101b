//! Encodes a table's change as a Kafka record.

use super::{Encoder, reset};
use crate::codec::large::REFERENCE_HEADER;
use crate::codec::resolver::Resolver;
use crate::codec::table::{Frame, TableFormat};
use crate::model::{BadEvent, Failure, Operation, Record, RowChange};

impl Encoder {
    /// Cancel-safe. Waits only to resolve a format's schemas on first use and to upload a large
    /// value, and retries no request.
    pub async fn encode_change<'a>(
        &'a mut self,
        format: &'a TableFormat,
        change: &RowChange<'_>,
    ) -> Result<Record<'a>, Failure> {
        let plan = format.plan.as_ref().map_err(Clone::clone)?;
        let resolver = self.schemas.resolver.as_deref();
        for buffer in [&mut self.key, &mut self.value, &mut self.other_key] {
            reset(buffer);
        }

        let mut record = Record { key: None, value: None, extra_headers: [None; 2] };
        if let Some((key, cells)) = plan.key.as_ref().zip(change.keyed_row()) {
            let write = |_: &_, out: &mut _| key.write(cells, out);
            record.key = Some(framed(&key.frame, resolver, &mut self.key, write).await?);
            if let Some(counterpart) = change.counterpart {
                key.write_header(counterpart, &mut self.other_key)?;
                let text = str::from_utf8(&self.other_key).expect("a header is made of text");
                let name = match change.operation {
                    Operation::Create => "__debezium.oldkey",
                    _ => "__debezium.newkey",
                };
                record.extra_headers[0] = Some((name, text));
            }
        }

        record.value = match change.operation {
            Operation::Tombstone => None,
            _ if change.after.is_none() && !plan.has_envelope() => plan.deleted_row.as_deref(),
            _ => {
                let write = |optional: &_, out: &mut _| plan.write_value(optional, change, out);
                Some(framed(&plan.value_frame, resolver, &mut self.value, write).await?)
            }
        };

        if let (Some(value), Some(storage)) = (record.value, &mut self.storage)
            && storage.exceeds_threshold(value)
        {
            self.reference = Box::pin(storage.put(value)).await?;
            record.value = Some(&self.reference);
            record.extra_headers[1] = Some(REFERENCE_HEADER);
        }
        Ok(record)
    }
}

/// Wraps the output of `write` in `frame`. `write` receives the indexes of the required fields that
/// are optional in the registered schema.
async fn framed<'a>(
    frame: &Frame,
    resolver: Option<&Resolver>,
    out: &'a mut Vec<u8>,
    write: impl FnOnce(&[usize], &mut Vec<u8>) -> Result<(), BadEvent>,
) -> Result<&'a [u8], Failure> {
    match frame {
        Frame::None => write(&[], out)?,
        Frame::JsonSchema(opening) => {
            out.extend_from_slice(opening);
            write(&[], out)?;
            out.push(b'}');
        }
        Frame::Avro(generated) => {
            let writer = generated.writer(resolver).await?;
            out.extend_from_slice(&writer.prefix);
            write(&writer.optional_fields, out)?;
        }
    }
    Ok(out)
}
