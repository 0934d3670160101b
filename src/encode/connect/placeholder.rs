//! The placeholder for an unchanged TOAST value, which the WAL omits. It is never null.

use openssl::hash::{MessageDigest, hash};

use super::form::Form;
use super::hstore;
use super::mapping::UUID;
use super::pen::Pen;
use super::schema::{Kind, Schema};

pub fn write(form: &Form, schema: &Schema, placeholder: &str, pen: &mut Pen) {
    let as_pairs = || [(placeholder.into(), Some(placeholder.into()))];
    match (form, &schema.kind) {
        (Form::HstoreJson, _) => hstore::write_json(&as_pairs(), pen),
        (Form::HstoreMap, _) => hstore::write_map(&as_pairs(), pen),
        (Form::Array { element, .. }, Kind::Array(items)) => {
            write_list(element, items, placeholder, &mut pen.inner());
        }
        (_, Kind::String) if schema.name.as_deref() == Some(UUID) => {
            pen.string(&as_uuid(placeholder).unwrap_or_else(|| placeholder.into()));
        }
        (_, Kind::String) => pen.string(placeholder),
        (_, Kind::Bytes) => pen.bytes(placeholder.as_bytes()),
        (_, Kind::Struct(fields)) => {
            pen.open_struct();
            for (index, (name, field)) in fields.iter().enumerate() {
                pen.member(name, index == 0);
                pen.present(field.presence());
                write(form, field, placeholder, &mut pen.inner());
            }
            pen.close_struct();
        }
        (_, Kind::Float64) => pen.double(f64::NAN),
        (_, kind) => write_number(kind, 0, pen),
    }
}

/// Writes a list with the placeholder as its only item or, for numbers and booleans, one item per
/// byte of the placeholder.
fn write_list(element: &Form, items: &Schema, placeholder: &str, pen: &mut Pen) {
    let mut list = pen.open_list();
    if matches!(items.kind, Kind::String | Kind::Bytes | Kind::Struct(_) | Kind::Map(_)) {
        pen.item(&mut list);
        pen.present(items.presence());
        write(element, items, placeholder, pen);
    } else {
        for byte in placeholder.bytes() {
            pen.item(&mut list);
            pen.present(items.presence());
            write_number(&items.kind, byte.cast_signed(), pen);
        }
    }
    pen.close(list);
}

fn write_number(kind: &Kind, number: i8, pen: &mut Pen) {
    match kind {
        Kind::Boolean => pen.boolean(number % 2 != 0),
        Kind::Float32 => pen.float(number.into()),
        Kind::Float64 => pen.double(number.into()),
        _ => pen.integer(number.into()),
    }
}

/// Java's `UUID.nameUUIDFromBytes`, unless OpenSSL is set to refuse MD5.
fn as_uuid(placeholder: &str) -> Option<String> {
    let digest = hash(MessageDigest::md5(), placeholder.as_bytes()).ok()?;
    Some(uuid::Builder::from_md5_bytes(*digest.first_chunk()?).into_uuid().to_string())
}
