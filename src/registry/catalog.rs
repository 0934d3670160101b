//! The records that a folder declares.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::folder::Files;
use crate::codec::schema::Schema;
use crate::codec::schema::normalized::{self, Library};
use crate::model::{Fault, nearest, printable};

const MAX_EARLIER_VERSIONS: usize = 8;

/// Why a name does not select one record.
#[derive(Debug, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct NoRecord {
    pub problem: String,
    pub fix: &'static str,
}

#[derive(Clone)]
pub struct Declared {
    /// The record's full name, with its namespace.
    pub name: String,
    pub file: PathBuf,
    pub schema: Arc<Schema>,
    /// The file's earlier schemas, newest first. They are fallbacks if `schema` is refused.
    pub earlier: Vec<Arc<Schema>>,
    /// Another record contains this one, so it is probably not an event type.
    pub shared: bool,
}

/// A file that declares nothing usable.
pub struct BrokenFile {
    pub file: PathBuf,
    pub reason: String,
    pub fix: &'static str,
}

impl From<BrokenFile> for Fault {
    fn from(BrokenFile { file, reason, fix }: BrokenFile) -> Fault {
        let what = format!("the schema {} cannot be used: {reason}", file.display());
        Fault::config(printable(&what)).fix(fix)
    }
}

#[derive(Default)]
pub struct Catalog {
    records: BTreeMap<String, Declared>,
}

/// A type at the top of a file.
struct Root<'a> {
    file: &'a Path,
    /// `None` when the file is a list of types.
    text: Option<&'a str>,
    normalized: Value,
}

impl Catalog {
    /// Loads the files, and fails if any is invalid.
    pub fn load(files: &Files) -> Result<Catalog, Fault> {
        let (catalog, problems) = Catalog::default().updated(files);
        problems.into_iter().next().map_or(Ok(catalog), |broken| Err(broken.into()))
    }

    /// Returns the catalog for `files`, and their problems. While there are problems, records that
    /// have disappeared are kept, since a broken file may be the one that declared them.
    pub fn updated(&self, files: &Files) -> (Catalog, Vec<BrokenFile>) {
        let mut problems = Vec::new();
        let roots = roots(files, &mut problems);
        let library = Library::of(roots.values().map(|root| &root.normalized));
        let mut records = BTreeMap::new();
        let mut contained = BTreeSet::new();
        for (name, root) in &roots {
            match compile(root, &library) {
                Ok(schema) if normalized::is_record(&schema.normalized) => {
                    let inner = normalized::definitions(&schema.normalized).into_keys();
                    contained.extend(inner.filter(|inner| inner != name));
                    records.insert(name.clone(), self.successor(name, root.file, schema));
                }
                Ok(_) => {}
                Err(reason) => problems.push(broken(root.file, &reason)),
            }
        }
        for (name, record) in &mut records {
            record.shared = contained.contains(name);
        }
        if !problems.is_empty() {
            for (name, record) in &self.records {
                records.entry(name.clone()).or_insert_with(|| record.clone());
            }
        }
        (Catalog { records }, problems)
    }

    fn successor(&self, name: &str, file: &Path, schema: Schema) -> Declared {
        let (schema, earlier) = match self.records.get(name) {
            Some(old) if old.schema.text == schema.text => {
                (old.schema.clone(), old.earlier.clone())
            }
            Some(old) => {
                let history = std::iter::once(&old.schema).chain(&old.earlier);
                (Arc::new(schema), history.take(MAX_EARLIER_VERSIONS).cloned().collect())
            }
            None => (Arc::new(schema), Vec::new()),
        };
        Declared { name: name.to_owned(), file: file.to_owned(), schema, earlier, shared: false }
    }

    pub fn records(&self) -> impl Iterator<Item = &Declared> {
        self.records.values()
    }

    /// The records that are new or have changed since `old`.
    pub fn changed_since<'a>(&'a self, old: &'a Catalog) -> impl Iterator<Item = &'a Declared> {
        self.records().filter(|record| {
            let before = old.records.get(&record.name);
            !before.is_some_and(|before| Arc::ptr_eq(&before.schema, &record.schema))
        })
    }

    /// The record with this name or full name, or why there is none.
    pub fn find(&self, name: &str) -> Result<&Declared, NoRecord> {
        if let Some(record) = self.records.get(name) {
            return Ok(record);
        }
        let matching = self.records().filter(|record| normalized::matches_name(&record.name, name));
        match matching.collect::<Vec<_>>()[..] {
            [record] => Ok(record),
            [first, second, ..] => Err(NoRecord {
                problem: format!("{name} could be {} or {}", first.name, second.name),
                fix: "map it to one of them in encoding.types",
            }),
            [] => {
                let known = self.records.keys().map(|known| normalized::short_name(known));
                let hint = nearest(name, known).map(|near| format!(" (the nearest is {near})"));
                Err(NoRecord {
                    problem: format!(
                        "no schema file declares a record named \"{}\"{}",
                        printable(name),
                        hint.unwrap_or_default()
                    ),
                    fix: "add one, or map the name in encoding.types",
                })
            }
        }
    }
}

fn roots<'a>(files: &'a Files, problems: &mut Vec<BrokenFile>) -> BTreeMap<String, Root<'a>> {
    let mut roots = BTreeMap::<String, Root>::new();
    let mut conflicting = Vec::new();
    for (file, text) in &files.0 {
        let found = text.as_deref().map_err(String::clone).and_then(|text| parse(file, text));
        let found = found.unwrap_or_else(|reason| {
            problems.push(broken(file, &reason));
            Vec::new()
        });
        for (name, root) in found {
            let first = roots.get(&name);
            if let Some(first) = first.filter(|first| first.normalized != root.normalized) {
                let reason = format!("{} declares {name} too", first.file.display());
                let fix = "keep one file for each type; its earlier versions live in the registry";
                problems.push(BrokenFile { fix, ..broken(file, &reason) });
                conflicting.push(name);
            } else {
                roots.entry(name).or_insert(root);
            }
        }
    }
    roots.retain(|name, _| !conflicting.contains(name));
    roots
}

fn parse<'a>(file: &'a Path, text: &'a str) -> Result<Vec<(String, Root<'a>)>, String> {
    if text.is_empty() {
        return Err("it is empty".into());
    }
    let json = serde_json::from_str(text).map_err(|error| not_json(text, &error))?;
    let (schemas, text) = match normalized::of(&json) {
        Value::Array(schemas) => (schemas, None),
        normalized => (vec![normalized], Some(text)),
    };
    let named = |normalized| {
        match normalized::defined_name(&normalized) {
        Some(name) => Ok((name, Root { file, text, normalized })),
        None => Err("it needs a \"name\", and a \"type\" of record for an event, or of enum or fixed for a shared type".to_owned()),
    }
    };
    schemas.into_iter().map(named).collect()
}

/// Describes a JSON error, with a hint if the cause is easy to miss, such as a no-break space.
fn not_json(text: &str, error: &serde_json::Error) -> String {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let culprit = line.get(error.column().saturating_sub(1)..).and_then(|rest| rest.chars().next());
    let hint = match culprit {
        Some('#') => "; comments start with // or /*".to_owned(),
        Some('`') => "; remove the Markdown fence".to_owned(),
        Some(odd) if !matches!(odd, ' '..='~') => {
            format!(", at the character U+{:04X}", odd as u32)
        }
        _ => String::new(),
    };
    format!("it is not JSON: {error}{hint}")
}

fn compile(root: &Root, library: &Library) -> Result<Schema, String> {
    let normalized = library.expand(&root.normalized)?;
    let text = match root.text {
        Some(text) if normalized == root.normalized => text.to_owned(),
        _ => normalized.to_string(),
    };
    Schema::compile(text, normalized)
}

fn broken(file: &Path, reason: &str) -> BrokenFile {
    let fix = "correct the file, or move it out of the schema folder";
    BrokenFile { file: file.to_owned(), reason: reason.to_owned(), fix }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(name: &str, kind: &str) -> String {
        format!(
            r#"{{"type": "record", "name": "{name}", "fields": [{{"name": "f", "type": "{kind}"}}]}}"#
        )
    }

    fn files(texts: &[&str]) -> Files {
        let named = texts.iter().enumerate();
        Files(named.map(|(at, text)| (format!("{at}.avsc").into(), Ok((*text).into()))).collect())
    }

    #[test]
    fn self_contained_file_keeps_its_text() {
        let (order, money) = (record("shop.Order", "Money"), record("shop.Money", "long"));
        let catalog = Catalog::load(&files(&[&order, &money])).unwrap();
        let (found_order, found_money) = (catalog.find("Order"), catalog.find("shop.Money"));
        assert_eq!(found_money.as_ref().unwrap().schema.text, money);
        assert!(found_money.unwrap().shared && !found_order.unwrap().shared);
    }

    #[test]
    fn short_name_in_two_namespaces_is_not_guessed() {
        let catalog = files(&[&record("a.Order", "int"), &record("b.Order", "int")]);
        let reason = Catalog::load(&catalog).unwrap().find("Order").err().unwrap().problem;
        assert!(reason.contains("a.Order or b.Order"), "{reason}");
    }

    #[test]
    fn broken_or_conflicting_file_keeps_its_last_good_record_and_others_still_load() {
        let good = record("Order", "int");
        let first = Catalog::load(&files(&[&good])).unwrap();
        let (long, string) = (record("Order", "long"), record("Order", "string"));
        let added = record("Refund", "int");
        for texts in [vec!["{", &added], vec![&long, &string, &added]] {
            let (second, problems) = first.updated(&files(&texts));
            assert_eq!(problems.len(), 1);
            assert_eq!(second.find("Order").unwrap().schema.text, good);
            assert_eq!(
                second.changed_since(&first).map(|new| &new.name).collect::<Vec<_>>(),
                ["Refund"]
            );
        }
    }

    #[test]
    fn invisible_character_or_comment_is_named_as_the_cause() {
        for (text, cause) in
            [("{\n\"é\":\u{A0}1}", "U+00A0"), ("{ # note\n}", "comments"), ("```json\n{}", "fence")]
        {
            let fault = Catalog::load(&files(&[text])).err().unwrap();
            assert!(fault.what.contains(cause), "{fault}");
        }
    }

    #[test]
    fn removing_a_file_removes_its_record() {
        let first = Catalog::load(&files(&[&record("Order", "int")])).unwrap();
        assert!(first.updated(&files(&[])).0.find("Order").is_err());
    }
}
