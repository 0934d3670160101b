//! Converts a record's key back to PostgreSQL's text form. Nothing here does I/O.
//!
//! Each value has several candidates. A combination is accepted only if it encodes to the same key.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use jiff::Timestamp;

use super::RowEncoder;
use super::row_encoder::members;
use crate::model::DataType;

/// The maximum number of combinations tried for one key.
const MAX_TRIES: usize = 10_000;
const NANOSECONDS_PER_UNIT: [i128; 3] = [1_000, 1_000_000, 1];
const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;

/// Returns the values of the key's columns. `None` if they cannot be recovered.
pub fn key_values(row_encoder: &RowEncoder, key: &str) -> Option<Vec<String>> {
    let table_schema = &row_encoder.table_schema;
    let parts = match row_encoder.key.is_bare() {
        true => vec![serde_json::from_str(key).unwrap_or_else(|_| key.to_owned())],
        false => parts(&row_encoder.key.names, key)?,
    };
    let of_column = |at: &usize| {
        let field = row_encoder.key.columns.iter().position(|column| *column == Some(*at))?;
        Some(guesses(&table_schema.columns[*at].data_type, parts.get(field)?))
    };
    let guesses = table_schema.key.iter().map(of_column).collect::<Option<Vec<_>>>()?;
    let tries = guesses.iter().fold(1, |tries: usize, it| tries.saturating_mul(it.len()));
    (0..tries.min(MAX_TRIES)).find_map(|mut number| {
        let mut values = Vec::new();
        for guesses in &guesses {
            values.push(guesses[number % guesses.len()].clone());
            number /= guesses.len();
        }
        (row_encoder.key.json(&row_encoder.key_cells(&values))? == key).then_some(values)
    })
}

/// Whether a key's field has this value. `None` if it has no such field.
pub(super) fn has_field(key: &str, name: &str, value: &str) -> Option<bool> {
    match serde_json::from_str::<String>(key) {
        Ok(text) => text
            .contains(&format!("{name}="))
            .then(|| [',', '}'].iter().any(|end| text.contains(&format!("{name}={value}{end}")))),
        Err(_) => {
            Some(serde_json::from_str::<String>(members(key)?.get(name)?.get()).ok()? == value)
        }
    }
}

/// Splits a JSON key into its fields' values. Strings are unquoted, and other values kept as is.
fn parts(names: &[String], key: &str) -> Option<Vec<String>> {
    let Ok(text) = serde_json::from_str::<String>(key) else {
        let members = members(key)?;
        let part = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
        return names.iter().map(|name| Some(part(members.get(name)?.get()))).collect();
    };
    text_parts(names, &text)
}

/// Splits a key of the form `Struct{a=1,b=x}` into its fields' values.
fn text_parts(names: &[String], text: &str) -> Option<Vec<String>> {
    let mut rest = text.strip_prefix(&format!("Struct{{{}=", names.first()?))?.strip_suffix('}')?;
    let mut parts = Vec::new();
    for name in &names[1..] {
        let (part, after) = rest.split_once(&format!(",{name}="))?;
        parts.push(part.to_owned());
        rest = after;
    }
    parts.push(rest.to_owned());
    Some(parts)
}

/// Returns at least one candidate for a value's text in PostgreSQL, the likeliest first.
fn guesses(data_type: &DataType, part: &str) -> Vec<String> {
    let instants = |units: &[i128]| -> Vec<Timestamp> {
        let Ok(number) = part.parse::<i64>() else {
            let forms = [format!("{part}T00:00:00"), part.into(), format!("1970-01-01T{part}")];
            let parse = |form: &String| format!("{}Z", form.trim_end_matches('Z')).parse().ok();
            return forms.iter().filter_map(parse).collect();
        };
        let instant = |unit: &i128| Timestamp::from_nanosecond(i128::from(number) * unit).ok();
        units.iter().filter_map(instant).collect()
    };
    let times = |units: &[i128], form: &str| -> Vec<String> {
        instants(units).iter().map(|instant| instant.strftime(form).to_string()).collect()
    };
    let mut guesses = match data_type.name.as_str() {
        "bool" => vec![if part == "true" { "t" } else { "f" }.to_owned()],
        "date" => times(&[NANOSECONDS_PER_DAY], "%Y-%m-%d"),
        "time" => times(&NANOSECONDS_PER_UNIT, "%H:%M:%S%.f"),
        "timestamp" => times(&NANOSECONDS_PER_UNIT, "%Y-%m-%d %H:%M:%S%.f"),
        "timestamptz" => times(&NANOSECONDS_PER_UNIT, "%Y-%m-%d %H:%M:%S%.f+00"),
        "bytea" => [STANDARD.decode(part).ok(), URL_SAFE.decode(part).ok(), hex::decode(part).ok()]
            .into_iter()
            .flatten()
            .map(|bytes| format!("\\x{}", hex::encode(bytes)))
            .collect(),
        "numeric" => decimal(part, data_type.modifier).into_iter().collect(),
        _ => Vec::new(),
    };
    guesses.push(part.to_owned());
    guesses
}

/// Decodes a decimal from its unscaled value in Base64. The scale is its own, or else its column's.
fn decimal(part: &str, modifier: i32) -> Option<String> {
    let names = ["scale", "value"].map(String::from);
    let own = parts(&names, part).or_else(|| text_parts(&names, part));
    let (digits, scale) = match own.as_deref() {
        Some([scale, digits]) => (STANDARD.decode(digits).ok()?, scale.parse().ok()?),
        _ => (STANDARD.decode(part).ok()?, u64::try_from(modifier - 4).ok()? & 0xFFFF),
    };
    let (first, rest) = digits.split_first().filter(|_| digits.len() <= 16 && scale <= 1000)?;
    let start = i128::from(first.cast_signed());
    let unscaled = rest.iter().fold(start, |sum, byte| sum << 8 | i128::from(*byte));
    let scale = scale as usize;
    let mut text = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    Some(if unscaled < 0 { format!("-{text}") } else { text })
}
