//! Derives a column's default as Debezium does: it parses the expression and never evaluates it.

use super::conversion::Conversion;
use crate::model::ColumnDefinition;

/// The types whose defaults Debezium reads, besides enums.
const TYPES: &str = "bool bit varbit int2 int4 int8 float4 float8 numeric text varchar bpchar \
    json jsonb xml uuid date time timestamp timestamptz interval";
const TIME_KEYWORDS: [&str; 5] =
    ["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"];

/// The default in PostgreSQL's text form. For an expression that cannot be parsed, the text may be
/// invalid for the type.
pub fn text(column: &ColumnDefinition, conversion: &Conversion) -> Option<String> {
    let data_type = &column.data_type;
    let expression = column.default.as_deref().filter(|it| !it.starts_with("NULL"))?;
    let is_read = data_type.labels.is_some() || TYPES.split(' ').any(|it| it == data_type.name);
    let is_struct = matches!(conversion, Conversion::DecimalWithOwnScale);
    if !is_read || is_struct || data_type.is_domain || data_type.array.is_some() {
        return None;
    }
    if is_call(expression) || TIME_KEYWORDS.contains(&expression) {
        let substitute = match data_type.name.as_str() {
            "uuid" => "00000000-0000-0000-0000-000000000000",
            "json" | "jsonb" => "{}",
            _ => conversion.zero(),
        };
        return Some(substitute.into());
    }
    let text = first_literal(expression).unwrap_or_else(|| expression.into());
    match conversion {
        Conversion::Boolean if text == "true" => Some("t".into()),
        // Avro has no default that is NaN or infinite.
        Conversion::Float if !text.parse().is_ok_and(f32::is_finite) => None,
        Conversion::Double if !text.parse().is_ok_and(f64::is_finite) => None,
        _ => Some(text),
    }
}

fn is_call(expression: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_.".contains(&it))
    };
    let bare = expression.strip_prefix('(').unwrap_or(expression);
    bare.split_once('(').is_some_and(|(name, _)| is_name(name))
}

fn first_literal(expression: &str) -> Option<String> {
    let (_, mut rest) = expression.split_once('\'')?;
    let mut literal = String::new();
    loop {
        let (part, after) = rest.split_once('\'')?;
        literal.push_str(part);
        let Some(after_doubled_quote) = after.strip_prefix('\'') else { return Some(literal) };
        literal.push('\'');
        rest = after_doubled_quote;
    }
}
