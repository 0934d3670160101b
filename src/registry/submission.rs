//! A schema as it is sent to the registry.

use serde::Serialize;
use serde_json::{Value, json};

use crate::codec::schema::Document;

/// The type that a registry assumes for a schema that names none.
pub const DEFAULT_TYPE: &str = "AVRO";

/// A document, with the versions that the registry has of its imports.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub document: &'a Document,
    pub references: &'a [Reference],
}

#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: u32,
}

impl<'a> Submission<'a> {
    /// For a document that imports nothing.
    pub fn of(document: &'a Document) -> Submission<'a> {
        Submission { document, references: &[] }
    }

    pub fn body(self) -> Option<Value> {
        let mut body = json!({ "schema": self.document.text });
        let schema_type = self.document.language.registry_type();
        if schema_type != DEFAULT_TYPE {
            body["schemaType"] = schema_type.into();
        }
        if !self.references.is_empty() {
            body["references"] = json!(self.references);
        }
        // Apicurio tells schemas apart by their text alone, and would give the id of one that
        // refers to older versions. Only Protobuf has imports, and this is a comment in it.
        if self.references.iter().any(|it| it.version > 1) {
            let versions = Vec::from_iter(self.references.iter().map(|it| it.version.to_string()));
            body["schema"] = format!(
                "{}\n// Versions of the imports: {}\n",
                self.document.text,
                versions.join(", ")
            )
            .into();
        }
        Some(body)
    }
}
