//! What the catalog says of a column, as far as its records depend on it.
//!
//! It is stored with dead letters, so a new member needs a default.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    pub not_null: bool,
    pub data_type: DataType,
    /// The expression, as PostgreSQL prints it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

/// A type with its domains taken off. Of an array, all but `array` describes the elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataType {
    /// As `pg_type` has it. An enum, a composite or a range of the user's has its schema in front.
    pub name: String,
    /// A length or a precision, as `atttypmod` has it.
    pub modifier: i32,
    /// Whether a domain was taken off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_domain: bool,
    /// An enum's, in their order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<Vec<String>>,
    /// The digits after the point that `lc_monetary` gives to money.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub money_scale: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<ArrayType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayType {
    /// As declared. PostgreSQL does not hold the values to it.
    pub dimensions: u8,
    pub delimiter: char,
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
