//! Debezium's include and exclude lists, whose patterns match a whole name and ignore case.

use regex::Regex;

use super::options::Options;
use crate::config::rewrite;
use crate::config::selector::{self, is_one_group};
use crate::model::TableName;

#[derive(Clone)]
pub struct Pattern {
    /// The pattern without its anchors.
    pub text: String,
    regex: Regex,
}

impl Pattern {
    pub fn new(java: &str) -> Option<Pattern> {
        let text = rewrite::translate(without_anchors(java))?;
        Some(Pattern { regex: selector::pattern(&text).ok()?, text })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name)
    }

    /// Formats the pattern as an item of a list in the relay's configuration.
    pub fn item(&self) -> String {
        format!("/{}/", self.text)
    }

    /// Turns a pattern for schemas into one for every table in those schemas.
    fn tables_in(&self) -> Option<Pattern> {
        let text = match literal(&self.text) {
            Some(_) => format!(r"{}\..*", self.text),
            None => format!(r"(?:{})\..*", self.text),
        };
        Pattern::new(&text).filter(|_| !self.text.replace(r"\$", "").contains('$'))
    }

    /// Returns the schema, if the pattern clearly names just one.
    fn schema(&self) -> Option<String> {
        let (schema, rest) = self.text.split_once('.')?;
        let is_separator = !rest.starts_with(['*', '+', '?', '{']);
        let has_one_branch = !rest.contains('|') || rest.starts_with('(') && is_one_group(rest);
        literal(schema.trim_end_matches('\\')).filter(|_| is_separator && has_one_branch)
    }
}

fn without_anchors(pattern: &str) -> &str {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    pattern.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(pattern)
}

/// Returns the single name that a pattern is meant to match, if any. A dot counts as literal,
/// because users leave dots unescaped.
pub fn literal(pattern: &str) -> Option<String> {
    let mut name = String::new();
    let mut characters = without_anchors(pattern).chars();
    while let Some(character) = characters.next() {
        name.push(match character {
            '\\' => characters.next().filter(char::is_ascii_punctuation)?,
            _ if "^$*+?()[]{}|".contains(character) => return None,
            _ => character,
        });
    }
    Some(name)
}

pub fn table_name(dotted: &str) -> Option<TableName> {
    match dotted.split('.').collect::<Vec<_>>()[..] {
        [schema, name] if !schema.is_empty() && !name.is_empty() => {
            Some(TableName { schema: schema.into(), name: name.into() })
        }
        _ => None,
    }
}

fn items(options: &mut Options, option: &str) -> Vec<String> {
    // A comma inside a pattern has a backslash before it.
    let text = options.text(option).unwrap_or_default().replace(r"\,", "\0");
    let items = text.split(',').map(|item| item.trim().replace('\0', ","));
    items.filter(|item| !item.is_empty()).collect()
}

pub fn patterns(options: &mut Options, option: &str) -> Vec<Pattern> {
    let items = items(options, option);
    compile(options, option, &items)
}

fn compile(options: &mut Options, option: &str, items: &[String]) -> Vec<Pattern> {
    let compile = |(number, item): (usize, &String)| {
        let pattern = Pattern::new(item);
        if pattern.is_none() {
            options.refuse(
                option,
                format!("has an item, number {number}, that the relay cannot read"),
                "a look-ahead must follow a plain name, in a list's only pattern. Back-references and \
                 possessive quantifiers are not supported",
            );
        }
        pattern
    };
    (1..).zip(items).filter_map(compile).collect()
}

/// Reads an include list, and adds to `excluded` what a look-ahead in it leaves out.
fn included(options: &mut Options, option: &str, excluded: &mut Vec<Pattern>) -> Vec<Pattern> {
    let mut items = items(options, option);
    let split = |(at, item): (usize, &String)| Some((at, split_look_ahead(item)?));
    if let Some((at, (rest, left_out))) = items.iter().enumerate().find_map(split) {
        // An exclusion holds against every item, and a look-ahead only for its own.
        let is_unaffected = |(other, item): (usize, &String)| {
            other == at || literal(item).is_some_and(|name| !left_out.matches(&name))
        };
        if items.iter().enumerate().all(is_unaffected) {
            items[at] = rest;
            excluded.push(left_out);
        }
    }
    compile(options, option, &items)
}

/// Splits `a(?!b)c` into `ac` and a pattern for what starts with `ab`.
fn split_look_ahead(item: &str) -> Option<(String, Pattern)> {
    let (start, rest) = without_anchors(item).split_once("(?!")?;
    literal(start)?;
    // The look-ahead ends at the first bracket up to which it is a whole pattern.
    let mut ends = rest.match_indices(')').map(|(at, _)| at);
    let end = ends.find(|at| Pattern::new(&format!("{}.*", &rest[..*at])).is_some())?;
    let left_out = Pattern::new(&format!("{start}(?:{}).*", &rest[..end]))?;
    let rest = &rest[end + 1..];
    (!rest.contains('|') || is_one_group(rest)).then(|| (format!("{start}{rest}"), left_out))
}

/// The tables that the connector reads.
#[derive(Default)]
pub struct Captured {
    pub named: Vec<TableName>,
    pub patterns: Vec<Pattern>,
    pub excluded: Vec<Pattern>,
    /// Whether a publication that was made by hand narrows the patterns.
    pub is_by_publication: bool,
}

impl Captured {
    pub fn read(options: &mut Options) -> Captured {
        let mut excluded = patterns(options, "table.exclude.list");
        let mut listed = included(options, "table.include.list", &mut excluded);
        let schemas = patterns(options, "schema.include.list");
        let excluded_schemas = patterns(options, "schema.exclude.list");
        excluded.extend(tables_in(options, "schema.exclude.list", &excluded_schemas));
        let modes =
            [("all_tables", false), ("filtered", false), ("no_tables", true), ("disabled", true)];
        let is_made_by_hand = options.choice("publication.autocreate.mode", &modes) == Some(true);
        if excluded.iter().any(|pattern| [".*", ".+"].contains(&&*pattern.text)) {
            return Captured { excluded, ..Captured::default() };
        }
        if listed.is_empty() {
            listed = tables_in(options, "schema.include.list", &schemas);
            listed.extend(Pattern::new(".*").filter(|_| schemas.is_empty()));
        } else if !schemas.is_empty() {
            listed.retain(|pattern| {
                let Some(schema) = pattern.schema() else {
                    let problem = "narrows a pattern in table.include.list";
                    let fix = "remove it, and begin each pattern with its schema";
                    options.refuse("schema.include.list", problem, fix);
                    return true;
                };
                schemas.iter().any(|it| it.matches(&schema))
            });
        }
        let mut captured = Captured { excluded, ..Captured::default() };
        for pattern in listed {
            match literal(&pattern.text).as_deref().and_then(table_name) {
                Some(table) => captured.add(table),
                None => captured.patterns.push(pattern),
            }
        }
        captured.is_by_publication = is_made_by_hand && !captured.patterns.is_empty();
        captured
    }

    fn add(&mut self, table: TableName) {
        let is_excluded = self.excluded.iter().any(|it| it.matches(&table.to_string()));
        if !is_excluded && !self.named.contains(&table) {
            self.named.push(table);
        }
    }

    /// Adds a table by name if one of the patterns matches it.
    pub fn add_if_matched(&mut self, table: TableName) {
        if self.patterns.iter().any(|pattern| pattern.matches(&table.to_string())) {
            self.add(table);
        }
    }
}

fn tables_in(options: &mut Options, option: &str, schemas: &[Pattern]) -> Vec<Pattern> {
    let tables: Option<Vec<_>> = schemas.iter().map(Pattern::tables_in).collect();
    tables.unwrap_or_else(|| {
        options.refuse(
            option,
            "has a '$' inside a pattern",
            "remove it; patterns match whole names",
        );
        schemas.to_vec()
    })
}
