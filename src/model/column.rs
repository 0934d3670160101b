//! The catalog's definition of a column, limited to what affects records.
//!
//! Definitions are stored with dead letters, so a new field needs a default.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    pub not_null: bool,
    pub data_type: DataType,
    /// The default expression, as PostgreSQL prints it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

/// A type with domains resolved to their base type. For an array, every field except `array`
/// describes the elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataType {
    /// The name in `pg_type`. A user-defined enum, composite or range is schema-qualified.
    pub name: String,
    /// A length or a precision, from `atttypmod`.
    pub modifier: i32,
    /// Whether the declared type is a domain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_domain: bool,
    /// An enum's labels, in order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<Vec<String>>,
    /// The number of fractional digits of `money`, which depends on `lc_monetary`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub money_scale: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<ArrayType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayType {
    /// The declared number of dimensions, which PostgreSQL does not enforce.
    pub dimensions: u8,
    pub delimiter: char,
}

/// Types from this OID on were created by users or by extensions, and can be dropped.
pub const FIRST_USER_OID: u32 = 16384;

/// A column of a captured table at a catalog scan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogColumn {
    /// The column's `attnum`, which survives a rename.
    pub number: i16,
    pub type_oid: u32,
    pub definition: ColumnDefinition,
    /// The transaction that last altered it.
    pub xid: u32,
    /// Whether the rows that were there when it was added got a value.
    pub has_initial_value: bool,
    /// The OID of each label of its enum, with the transaction that last named it.
    pub labels: Vec<(u32, u32)>,
}

impl CatalogColumn {
    pub fn has_user_type(&self) -> bool {
        self.type_oid >= FIRST_USER_OID
    }
}

impl ColumnDefinition {
    /// A nullable column of a type that needs no catalog, such as `int4`.
    pub fn built_in(name: &str, type_name: &str) -> ColumnDefinition {
        let data_type = DataType::named(type_name);
        ColumnDefinition { name: name.into(), not_null: false, data_type, default: None }
    }
}

impl DataType {
    pub fn named(name: &str) -> DataType {
        DataType {
            name: name.into(),
            modifier: -1,
            is_domain: false,
            labels: None,
            money_scale: None,
            array: None,
        }
    }
}
