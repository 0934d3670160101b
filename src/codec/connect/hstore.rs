//! `hstore`, as a map or as a string of JSON.

use std::borrow::Cow;

use super::array::take_quoted;
use super::value_writer::{MALFORMED, Nullability, ValueError, ValueWriter, write_json_string};

pub type Pair<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

/// Parses the pairs, and sorts them into the iteration order of Debezium's Java `HashMap`.
pub fn parse(mut rest: &str) -> Result<Vec<Pair<'_>>, ValueError> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let key = take_quoted(&mut rest)?;
        rest = rest.strip_prefix("=>").ok_or(MALFORMED)?;
        let value = rest.starts_with('"').then(|| take_quoted(&mut rest)).transpose()?;
        if value.is_none() {
            rest = rest.strip_prefix("NULL").ok_or(MALFORMED)?;
        }
        rest = rest.strip_prefix(", ").unwrap_or(rest);
        pairs.push((key, value));
    }
    let buckets = (pairs.len() * 4).div_ceil(3).next_power_of_two().max(16);
    pairs.sort_by_cached_key(|(key, _)| {
        let add = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = key.encode_utf16().fold(0, add);
        (hash ^ (hash >> 16)) as usize % buckets
    });
    Ok(pairs)
}

pub fn write_map(pairs: &[Pair], writer: &mut ValueWriter) {
    let mut writer = writer.inner();
    let mut map = writer.open_map();
    for (key, value) in pairs {
        writer.entry(key, &mut map);
        match value {
            Some(value) => {
                writer.present(Nullability::NullFirst);
                writer.string(value);
            }
            None => writer.null(Nullability::NullFirst),
        }
    }
    writer.close(map);
}

pub fn write_json(pairs: &[Pair], writer: &mut ValueWriter) {
    let mut json = vec![b'{'];
    for (index, (key, value)) in pairs.iter().enumerate() {
        json.extend((index > 0).then_some(b','));
        write_json_string(key, false, &mut json);
        json.push(b':');
        match value {
            Some(value) => write_json_string(value, false, &mut json),
            None => json.extend_from_slice(b"null"),
        }
    }
    json.push(b'}');
    writer.string(&String::from_utf8_lossy(&json));
}
