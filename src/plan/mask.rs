//! Hides a column's values.

use hmac::{Hmac, KeyInit, Mac};
use openssl::aes::{AesKey, unwrap_key, wrap_key};
use openssl::hash::{Hasher, MessageDigest};
use sha2::Sha256;

use crate::codec::connect::{Column, Kind};
use crate::config::{Mask, MaskKey, ValueMapping};
use crate::model::{Cell, ColumnDefinition, DataType};

const TEXTS: [&str; 5] = ["text", "varchar", "bpchar", "name", "citext"];
/// A `varchar(n)` has this much more than n as its modifier.
const LENGTH_HEADER: i32 = 4;

#[derive(Clone)]
enum Method {
    Constant(String),
    Hmac(Hmac<Sha256>),
    Digest {
        salted: Hasher,
        is_first_version: bool,
        length: usize,
    },
    Characters(usize),
    /// Java counts UTF-16 units.
    Units(usize),
    Bytes(usize),
}

/// A mask, as it applies to one column.
#[derive(Clone)]
pub struct Masker {
    method: Method,
    /// What is masked in place of a NULL. `None` leaves it NULL.
    for_null: Option<String>,
}

/// A column under its mask.
pub struct Masked {
    pub definition: ColumnDefinition,
    pub column: Column,
    /// `None` where Debezium's mask ignores the column's type.
    pub masker: Option<Masker>,
}

impl Masked {
    /// The error says which types the mask is for.
    pub fn new(
        mask: &Mask,
        key: &MaskKey,
        definition: &ColumnDefinition,
        mapping: &ValueMapping,
    ) -> Result<Masked, &'static str> {
        let (data_type, has_quirks) = (&definition.data_type, mapping.debezium_quirks);
        let is =
            |names: &[&str]| data_type.array.is_none() && names.contains(&data_type.name.as_str());
        let is_label = data_type.array.is_none() && data_type.labels.is_some();
        let is_string_in_java = is(&TEXTS[..4]) || is_label;
        let length =
            usize::try_from(data_type.modifier - LENGTH_HEADER).ok().filter(|_| is(&TEXTS));
        let definition = match mask {
            Mask::Hash => ColumnDefinition {
                data_type: DataType::named("text"),
                default: None,
                ..definition.clone()
            },
            _ => definition.clone(),
        };
        let mut column = Column::new(&definition, mapping);
        let method = match mask {
            Mask::Redact(text) => {
                Some(Method::Constant(redacted(text.as_deref(), data_type, &column, has_quirks)?))
            }
            Mask::Hash => Some(Method::Hmac(keyed(key))),
            Mask::Truncate(count)
                if is(&["bytea"]) && matches!(column.schema().kind, Kind::Bytes) =>
            {
                Some(Method::Bytes(*count))
            }
            Mask::Truncate(count) if is(&TEXTS) && !has_quirks => Some(Method::Characters(*count)),
            Mask::Truncate(count)
                if has_quirks
                    && (is(&TEXTS) || is(&["json", "jsonb", "xml", "uuid"]) || is_label) =>
            {
                Some(Method::Units(*count))
            }
            Mask::Truncate(_)
                if has_quirks && !matches!(column.schema().kind, Kind::String | Kind::Bytes) =>
            {
                None
            }
            Mask::Truncate(_) => return Err("text and bytea"),
            Mask::Asterisks(count) if is_string_in_java => {
                Some(Method::Constant("*".repeat(*count)))
            }
            Mask::Digest { algorithm, is_first_version } if is_string_in_java => {
                Some(Method::Digest {
                    salted: salted(algorithm, key)
                        .ok_or("an algorithm that this OpenSSL allows")?,
                    is_first_version: *is_first_version,
                    length: length.unwrap_or(usize::MAX),
                })
            }
            Mask::Asterisks(_) | Mask::Digest { .. } if has_quirks => None,
            Mask::Asterisks(_) | Mask::Digest { .. } => return Err("text"),
        };
        let for_null = match mask {
            Mask::Asterisks(_) => Some(""),
            Mask::Redact(_) if has_quirks => column.text_for_null(),
            Mask::Digest { .. } | Mask::Truncate(_) if has_quirks && definition.not_null => {
                column.text_for_null()
            }
            _ => None,
        };
        let masker = method.map(|method| Masker { method, for_null: for_null.map(String::from) });
        match mask {
            Mask::Asterisks(_) | Mask::Digest { .. } => {
                column.add_parameter("masked", "true".into())
            }
            Mask::Truncate(count) if has_quirks && length.is_none_or(|length| length > *count) => {
                column.add_parameter("truncateLength", count.to_string());
            }
            _ => {}
        }
        Ok(Masked { definition, column, masker })
    }
}

/// The text that stands for each value. It is one that the type could hold.
fn redacted(
    given: Option<&str>,
    data_type: &DataType,
    column: &Column,
    has_quirks: bool,
) -> Result<String, &'static str> {
    let usual = match data_type.name.as_str() {
        _ if has_quirks || data_type.array.is_some() => None,
        "uuid" => Some("00000000-0000-0000-0000-000000000000"),
        "json" | "jsonb" => Some("{}"),
        "inet" | "cidr" => Some("0.0.0.0/0"),
        "macaddr" => Some("00:00:00:00:00:00"),
        name if name.ends_with("range") && !name.contains('.') => Some("empty"),
        _ => data_type.labels.iter().flatten().next().map(String::as_str),
    };
    let text = given.or(usual).unwrap_or(column.zero());
    match column.can_write(Cell::Text(text)) {
        true => Ok(text.into()),
        false => Err("a type that can hold its text"),
    }
}

fn keyed(key: &MaskKey) -> Hmac<Sha256> {
    Hmac::new_from_slice(key.bytes()).expect("HMAC takes a key of any length")
}

fn salted(algorithm: &str, key: &MaskKey) -> Option<Hasher> {
    let mut hasher =
        Hasher::new(MessageDigest::from_name(&algorithm.replace("SHA-", "SHA"))?).ok()?;
    hasher.update(key.bytes()).ok().map(|()| hasher)
}

impl Masker {
    /// `buffer` receives a text that has to be computed.
    pub fn apply<'a>(&'a self, cell: Cell<'a>, buffer: &'a mut String) -> Cell<'a> {
        let text = match (cell, &self.for_null) {
            (Cell::Text(text), _) => text,
            (Cell::Null, Some(text)) => text,
            _ => return cell,
        };
        let up_to = |end: Option<usize>| Cell::Text(&text[..end.unwrap_or(text.len())]);
        match &self.method {
            Method::Constant(constant) => return Cell::Text(constant),
            Method::Characters(count) => {
                return up_to(text.char_indices().nth(*count).map(|(at, _)| at));
            }
            Method::Units(count) => {
                let mut units = 0;
                let is_past = |(_, character): &(usize, char)| {
                    units += character.len_utf16();
                    units > *count
                };
                return up_to(text.char_indices().find(is_past).map(|(at, _)| at));
            }
            Method::Bytes(count) => {
                return up_to(Some(
                    text.floor_char_boundary(count.saturating_mul(2).saturating_add("\\x".len())),
                ));
            }
            Method::Hmac(keyed) => {
                *buffer = hex::encode(keyed.clone().chain_update(text).finalize().into_bytes())
            }
            Method::Digest { salted, is_first_version, length } => {
                let (mut hasher, serialized) =
                    (salted.clone(), is_first_version.then(|| serialized(text)));
                let digest = hasher
                    .update(serialized.as_deref().unwrap_or(text.as_bytes()))
                    .and_then(|()| hasher.finish());
                *buffer = hex::encode(digest.expect("the algorithm has already taken the salt"));
                buffer.truncate(*length);
            }
        }
        Cell::Text(buffer)
    }
}

/// A string as Java's `ObjectOutputStream` writes it: a header, a length, and each UTF-16 unit in
/// the manner of UTF-8.
fn serialized(text: &str) -> Vec<u8> {
    let mut body = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let tail = |shift: u16| 0x80 | ((unit >> shift) & 0x3F) as u8;
        match unit {
            1..0x80 => body.push(unit as u8),
            0 | 0x80..0x800 => body.extend([0xC0 | (unit >> 6) as u8, tail(0)]),
            _ => body.extend([0xE0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    let header = [0xAC, 0xED, 0, 5];
    match u16::try_from(body.len()) {
        Ok(length) => [&header[..], &[0x74], &length.to_be_bytes(), &body].concat(),
        Err(_) => [&header[..], &[0x7C], &(body.len() as u64).to_be_bytes(), &body].concat(),
    }
}

/// A key for one purpose. PostgreSQL's text has no zero byte, so it is no column's hash.
fn derived_key(key: &MaskKey, purpose: &str) -> [u8; 32] {
    keyed(key).chain_update([0]).chain_update(purpose).finalize().into_bytes().into()
}

/// Tells one `tables.mask_key` from the next.
pub fn key_mark(key: &MaskKey) -> u32 {
    u32::from_be_bytes(*derived_key(key, "mark").first_chunk().expect("it has 32 bytes"))
}

/// The only "column" of a snapshot's cursor that is encrypted. Its number is the format's version.
const ENCRYPTED: &str = "postrider.encrypted.1";

/// Encrypts a snapshot's cursor over a masked key, since the checkpoint is in Kafka. AES key wrap
/// needs no nonce, and takes whole blocks of 8 bytes.
pub fn encrypt_cursor(key: &MaskKey, cursor: &[(String, String)]) -> Vec<(String, String)> {
    let mut plain = serde_json::to_vec(cursor).expect("a list of texts is JSON");
    plain.resize(plain.len().next_multiple_of(32), b' ');
    let mut encrypted = vec![0; plain.len() + 8];
    let key = AesKey::new_encrypt(&derived_key(key, "cursor")).expect("the key has 256 bits");
    wrap_key(&key, None, &mut encrypted, &plain).expect("the lengths fit");
    vec![(ENCRYPTED.into(), hex::encode(encrypted))]
}

/// `None` unless the cursor was encrypted with this key.
pub fn decrypt_cursor(key: &MaskKey, cursor: &[(String, String)]) -> Option<Vec<(String, String)>> {
    let [(_, encrypted)] = cursor else { return None };
    let encrypted =
        hex::decode(encrypted).ok().filter(|it| it.len() > 8 && cursor[0].0 == ENCRYPTED)?;
    let mut plain = vec![0; encrypted.len() - 8];
    let key = AesKey::new_decrypt(&derived_key(key, "cursor")).ok()?;
    unwrap_key(&key, None, &mut plain, &encrypted).ok()?;
    serde_json::from_slice(&plain).ok()
}
