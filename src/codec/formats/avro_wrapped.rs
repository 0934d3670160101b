//! The format `avro-wrapped`: any payload, unparsed, in the one field of a built-in Avro record.

use serde_json::Value;

use super::avro::decode;
use crate::codec::avro::{write_bytes, write_long};
use crate::codec::built_in::WRAPPER;
use crate::codec::interface::{Codec, Context, Encoded, Reader, SchemaSource};
use crate::codec::rendered::Rendered;
use crate::codec::writer_cache::Role;

pub struct AvroWrapped;

impl Codec for AvroWrapped {
    fn schema_source(&self) -> SchemaSource {
        SchemaSource::BuiltIn
    }

    fn encode_payload<'a>(
        &self,
        payload: &'a [u8],
        context: &mut Context<'_>,
        out: &'a mut Vec<u8>,
    ) -> Encoded<'a> {
        context.write_prefix(Role::Wrapper, out)?;
        write_wrapped(payload, out);
        Ok(out)
    }

    fn reader(&self, id: u32, normalized: &Value) -> Option<Result<Reader, String>> {
        let reader: Reader = Box::new(move |datum| {
            decode(&WRAPPER.plan, id, datum).map(|_| Rendered::json_or_text(read_wrapped(datum)))
        });
        (*normalized == WRAPPER.normalized).then_some(Ok(reader))
    }
}

fn write_wrapped(payload: &[u8], out: &mut Vec<u8>) {
    let branch = if str::from_utf8(payload).is_ok() { 0 } else { 1 };
    write_long(branch, out);
    write_bytes(payload, out);
}

/// Returns the payload of a valid `WRAPPER` datum by skipping the union branch and the length.
fn read_wrapped(datum: &[u8]) -> &[u8] {
    let mut parts = datum.splitn(3, |byte| byte & 0x80 == 0);
    parts.nth(2).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_payload_of_any_length_comes_back_whole() {
        for payload in [vec![], vec![b'a'; 63], vec![b'a'; 64], vec![0xFF; 20_000]] {
            let mut datum = Vec::new();
            write_wrapped(&payload, &mut datum);
            assert!(WRAPPER.plan.decode(&datum).is_ok());
            assert_eq!(read_wrapped(&datum), payload);
        }
    }
}
