//! Compares the relay's first record in a topic with the last one that Debezium wrote there.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::value::RawValue;

use crate::codec::ID_PREFIX_BYTES;
use crate::model::{Fault, LastRecord, Record, printable};

/// What a consumer has to know to read a key or a value.
#[derive(PartialEq)]
enum Form {
    Absent,
    /// With the schema's id, if that has to be the same.
    Registered(Option<u32>),
    WithSchema(Box<Form>),
    /// With its members' names, if those have to be the same.
    Object(Vec<String>),
    String,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compared {
    /// Only the encoding, since the topic's records have no fixed fields.
    Encoding,
    /// Also the fields of a table's key and of its envelope.
    Fields,
}

impl Form {
    fn of(bytes: Option<&[u8]>, is_key: bool, compared: Compared) -> Form {
        let Some(bytes) = bytes else { return Form::Absent };
        let has_fields = compared == Compared::Fields;
        if let Some([0, id @ ..]) = bytes.first_chunk::<ID_PREFIX_BYTES>() {
            return Form::Registered((is_key && has_fields).then(|| u32::from_be_bytes(*id)));
        }
        let Ok(members) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(bytes) else {
            return if serde_json::from_slice::<String>(bytes).is_ok() {
                Form::String
            } else {
                Form::Other
            };
        };
        if members.keys().eq(["payload", "schema"]) {
            return Form::WithSchema(
                Form::of(Some(members["payload"].get().as_bytes()), is_key, compared).into(),
            );
        }
        let is_envelope = ["before", "after", "op"].iter().all(|name| members.contains_key(*name));
        Form::Object(
            members.into_keys().filter(|_| has_fields && (is_key || is_envelope)).collect(),
        )
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Form::Absent => f.write_str("absent"),
            Form::Registered(None) => f.write_str("Avro with a schema id"),
            Form::Registered(Some(id)) => write!(f, "Avro with schema id {id}"),
            Form::WithSchema(inner) => write!(f, "{inner} beside its schema"),
            Form::Object(names) if names.is_empty() => f.write_str("a JSON object"),
            Form::Object(names) => write!(f, "a JSON object of {}", printable(&names.join(", "))),
            Form::String => f.write_str("a JSON string"),
            Form::Other => f.write_str("plain text or bytes"),
        }
    }
}

/// Blocks on a mismatch. Returns whether the check is complete, which it is not after a delete without a value.
pub fn check(
    topic: &str,
    last: &LastRecord,
    own: &Record<'_>,
    compared: Compared,
) -> Result<bool, Fault> {
    let (key, value) = match last {
        LastRecord::Found { key, value } => (key.as_deref(), Some(&value[..])),
        LastRecord::None => return Ok(true),
        LastRecord::Denied => {
            tracing::warn!(
                "cannot compare the relay's records with those in topic {topic}, which this user may not read. Fix: compare `postrider preview` with a record there"
            );
            return Ok(true);
        }
    };
    // A truncate has no key, and only in JSON can it be told from a row. An outbox's row may lack one.
    let may_be_truncate = value.is_some_and(|it| {
        it.starts_with(&[0]) || memchr::memmem::find(it, br#""op":"t""#).is_some()
    });
    let has_keys = compared == Compared::Fields && (key.is_some() || !may_be_truncate)
        || key.is_some() && own.key.is_some();
    let own_value = own.value.filter(|it| !LastRecord::is_null(it));
    let parts =
        [has_keys.then_some(("key", key, own.key)), own_value.map(|_| ("value", value, own_value))];
    for (part, earlier, own) in parts.into_iter().flatten() {
        let [earlier, own] = [earlier, own].map(|bytes| Form::of(bytes, part == "key", compared));
        if earlier != own {
            return Err(Fault::block(format!("the last {part} in topic {topic} is {earlier}, and the relay's would be {own}"))
                .why("Its consumers may fail on the relay's records, and other keys go to other partitions. Nothing was published there.")
                .fix("import the connector again with --worker and --debezium-version, or correct the formats. If the change is meant, set kafka.check_takeover = false"));
        }
    }
    Ok(own_value.is_some())
}
