//! The keys of one `[outbox]` section, with their values as TOML.

use crate::config::spelling::{identifier, quoted};

pub struct Section {
    /// A table's name or a pattern, as `outbox.table` takes it.
    pub table: String,
    pub has_rows: bool,
    keys: Vec<(&'static str, String)>,
    columns: Vec<(&'static str, String)>,
}

impl Section {
    pub fn new(table: String, topic: &str) -> Section {
        Section { table, has_rows: false, keys: Vec::new(), columns: Vec::new() }
            .text("topic", topic)
    }

    pub fn text(mut self, key: &'static str, text: &str) -> Section {
        self.keys.push((key, quoted(text)));
        self
    }

    pub fn rewrite_topic(self, pattern: &str, replacement: &str) -> Section {
        self.text("topic_pattern", pattern).text("topic_replacement", replacement)
    }

    /// Sets `outbox.headers` to these pairs of a column and its header.
    pub fn headers<'a>(mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Section {
        let items =
            pairs.into_iter().map(|(column, name)| format!("{}:{name}", identifier(column)));
        self.keys.push(("headers", list(items)));
        self
    }

    /// `None` is written as `false`.
    pub fn column<'a>(mut self, role: &'static str, name: impl Into<Option<&'a str>>) -> Section {
        let value = name.into().map_or("false".into(), |name| quoted(&identifier(name)));
        self.columns.push((role, value));
        self
    }

    /// The first of the `pointers` that has a value counts.
    pub fn member(self, role: &'static str, column: &str, pointers: &[&str]) -> Section {
        self.member_with(role, column, pointers, "")
    }

    pub fn base64_payload(self, column: &str, pointer: &str) -> Section {
        self.member_with("payload", column, &[pointer], ", decode = \"base64\"")
    }

    fn member_with(
        mut self,
        role: &'static str,
        column: &str,
        pointers: &[&str],
        more: &str,
    ) -> Section {
        let pointer = match pointers {
            [only] => quoted(only),
            _ => list(pointers),
        };
        let column = quoted(&identifier(column));
        self.columns.push((role, format!("{{ column = {column}, pointer = {pointer}{more} }}")));
        self
    }

    pub fn has_key(&self) -> bool {
        self.columns.iter().all(|(role, value)| (*role, value.as_str()) != ("key", "false"))
    }

    pub fn render(&self, is_only: bool) -> String {
        let heading = if is_only { "[outbox]" } else { "[[outbox]]" };
        let mut text = format!("\n{heading}\ntable = {}\n", quoted(&self.table));
        text.extend(self.keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
        if self.has_rows {
            text += "# For the first start. Or \"skip\", if these rows have been published.\n\
                     existing_rows = \"publish\"\n";
        }
        if !self.columns.is_empty() {
            text += "\n[outbox.columns]\n";
        }
        text.extend(self.columns.iter().map(|(role, value)| format!("{role} = {value}\n")));
        text
    }
}

/// A column as `outbox.topic` names it.
pub fn placeholder(column: &str) -> String {
    format!("{{{}}}", identifier(column))
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|it| quoted(it.as_ref()))).join(", "))
}
