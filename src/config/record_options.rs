//! The keys that say what a table's record holds. `[tables]` has them for all tables, and a rule for
//! some.

use strum::{IntoStaticStr, VariantArray};

use super::fields::AddedField;
use super::release::Release;
use super::values::{Values, variants};
use crate::model::Fault;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum RecordKind {
    #[default]
    Envelope,
    Row,
    /// The envelope's `after` as it is: an optional row, which is null for a delete.
    After,
}

/// What a delete gives when there is no envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Deletes {
    Tombstone,
    /// The old row, with `__deleted`.
    Mark,
    /// Kafka Connect's null, which the JSON formats write as JSON.
    Null,
}

/// `None` is a key that is not set.
#[derive(Clone, Debug, Default)]
pub struct RecordOptions {
    pub kind: Option<RecordKind>,
    pub deletes: Option<Deletes>,
    pub tombstones: Option<bool>,
    pub fields: Option<Vec<AddedField>>,
    pub headers: Option<Vec<AddedField>>,
    /// Whether a large value that an update did not touch is read from the table.
    pub rereads: Option<bool>,
}

impl RecordOptions {
    pub fn read(values: Values, section: &str, release: Release) -> Result<RecordOptions, Fault> {
        let key = |name: &str| format!("{section}.{name}");
        Ok(RecordOptions {
            kind: values.choice(&key("record"), &variants())?,
            deletes: values.choice(&key("deletes"), &variants())?,
            tombstones: values.boolean(&key("tombstones"))?,
            fields: AddedField::list(values, &key("fields"), release)?,
            headers: AddedField::list(values, &key("headers"), release)?,
            rereads: values
                .choice(&key("unchanged_values"), &[("placeholder", false), ("reread", true)])?,
        })
    }

    pub fn override_with(&mut self, later: &RecordOptions) {
        self.kind = later.kind.or(self.kind);
        self.deletes = later.deletes.or(self.deletes);
        self.tombstones = later.tombstones.or(self.tombstones);
        self.fields = later.fields.clone().or(self.fields.take());
        self.headers = later.headers.clone().or(self.headers.take());
        self.rereads = later.rereads.or(self.rereads);
    }

    pub fn has_envelope(&self) -> bool {
        self.kind.unwrap_or_default() == RecordKind::Envelope
    }

    /// Whether a tombstone may be published.
    pub fn has_tombstones(&self) -> bool {
        self.tombstones.unwrap_or(self.has_envelope() || self.deletes != Some(Deletes::Mark))
    }
}
