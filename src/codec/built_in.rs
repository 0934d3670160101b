//! Postrider's built-in schemas. Consumers depend on them, so a change needs a new name.

use std::sync::{Arc, LazyLock};

use super::avro::{write_bytes, write_long};
use super::schema::{Schema, normalized};

pub const WRAPPER_NAME: &str = "postrider.v1.Wrapped";

/// The record of the `avro-wrapped` format.
pub static WRAPPER: LazyLock<Arc<Schema>> = LazyLock::new(|| {
    compile(
        r#"{"type":"record","name":"Wrapped","namespace":"postrider.v1","fields":[{"name":"payload","type":["string","bytes"]}]}"#,
    )
});

/// The schema of Avro keys.
pub static KEY: LazyLock<Arc<Schema>> = LazyLock::new(|| compile(r#""string""#));

fn compile(text: &str) -> Arc<Schema> {
    let json = serde_json::from_str(text).expect("a built-in schema is JSON");
    Arc::new(
        Schema::compile(text.into(), normalized::of(&json)).expect("a built-in schema is valid"),
    )
}

pub fn write_wrapped(payload: &[u8], out: &mut Vec<u8>) {
    let branch = if str::from_utf8(payload).is_ok() { 0 } else { 1 };
    write_long(branch, out);
    write_bytes(payload, out);
}

/// Returns the payload of a valid `WRAPPER` datum by skipping the union branch and the length.
pub fn read_wrapped(datum: &[u8]) -> &[u8] {
    let mut parts = datum.splitn(3, |byte| byte & 0x80 == 0);
    parts.nth(2).unwrap_or_default()
}
