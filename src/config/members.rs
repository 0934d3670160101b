//! Values that an outbox uses like columns: members of a JSON column, and the name of its table.

use super::names;
use super::values::{InvalidValue, Values, invalid};
use crate::model::{Fault, nearest, with_suggestion};

const MAX_DEPTH: usize = 32;
const PARTS: [&str; 3] = ["column", "pointer", "decode"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Derived {
    /// What messages and `dlq replay --set` call it.
    pub name: String,
    pub from: DerivedFrom,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DerivedFrom {
    /// The value at the first of the `paths` that has one, other than null.
    Member {
        column: String,
        paths: Vec<Vec<String>>,
        decode: Decode,
    },
    Schema,
    Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decode {
    /// A string loses its quotes, and any other value stays JSON.
    Text,
    Json,
    Base64,
}

impl Derived {
    /// Reads `key = { column, pointer, decode }`. `None` if the key has no such parts.
    pub fn read(values: Values, key: &str, usual: Decode) -> Result<Option<Derived>, Fault> {
        let Some((first, _)) = values.below(key).next() else { return Ok(None) };
        if let Some((stray, part)) = values.below(key).find(|(_, part)| !PARTS.contains(part)) {
            let fix = with_suggestion(nearest(part, PARTS), "write column, pointer or decode");
            return Err(values.fault(stray, "is not known", fix));
        }
        let part = |name: &str| format!("{key}.{name}");
        let (Some(column), Some(pointers)) = (
            values.parsed(&part("column"), names::identifier)?,
            pointers(values, &part("pointer"))?,
        ) else {
            let fix = "write both, as in { column = \"content\", pointer = \"/Headers/key\" }";
            return Err(values.fault(first, "needs a column and a pointer", fix));
        };
        let paths = pointers.iter().map(|pointer| path(pointer)).collect::<Result<_, _>>();
        let paths = paths.map_err(|it| values.fault(&part("pointer"), it.problem, it.fix))?;
        let ways = [("text", Decode::Text), ("json", Decode::Json), ("base64", Decode::Base64)];
        let decode = values.choice(&part("decode"), &ways)?.unwrap_or(usual);
        let how = match decode {
            Decode::Text => "",
            Decode::Json => " (JSON)",
            Decode::Base64 => " (Base64)",
        };
        let name = format!("{column}{}{how}", pointers.join(" or "));
        Ok(Some(Derived { name, from: DerivedFrom::Member { column, paths, decode } }))
    }
}

/// One pointer or a list. A single one is not split, since a member's name may have a comma.
fn pointers(values: Values, key: &str) -> Result<Option<Vec<String>>, Fault> {
    match values.entries.get(key).is_some_and(|entry| entry.value.is_array()) {
        true => Ok(values.list(key)?.filter(|list| !list.is_empty())),
        false => Ok(values.text(key)?.map(|pointer| vec![pointer])),
    }
}

fn path(pointer: &str) -> Result<Vec<String>, InvalidValue> {
    let fix = "start it with '/', as in \"/Headers/key\", and write ~0 for '~' and ~1 for '/'";
    let has_stray_tilde = pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1']));
    let Some(rest) = pointer.strip_prefix('/').filter(|_| !has_stray_tilde) else {
        return invalid("is not a JSON Pointer", fix);
    };
    let path =
        Vec::from_iter(rest.split('/').map(|name| name.replace("~1", "/").replace("~0", "~")));
    match path.len() {
        ..=MAX_DEPTH => Ok(path),
        _ => {
            invalid(format!("is more than {MAX_DEPTH} levels deep"), "name a member nearer the top")
        }
    }
}
