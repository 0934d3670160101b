//! Postrider's built-in schemas. Consumers depend on them, so a change needs a new name.

use std::sync::{Arc, LazyLock};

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
