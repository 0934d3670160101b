//! Builds the text of the imported configuration.

use std::fmt::Display;
use std::path::Path;

use super::options::{LeftOut, Options, has_private_key, is_reference};
use crate::config::document::Document;
use crate::config::load::{DEFAULT_FILE, Purpose, build};
use crate::config::spelling::quoted;
use crate::config::{environment, values};
use crate::model::{Fault, printable};

const COMMENT_WIDTH: usize = 100;

pub struct Imported {
    pub toml: String,
    /// What the user has to do or know, each with its kind. `toml` repeats them as comments.
    pub notes: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub struct Section {
    header: String,
    lines: Vec<String>,
}

impl Section {
    /// Writes an unquoted value, such as a number or a boolean.
    pub fn plain(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.lines.push(format!("{key} = {value}"));
        self
    }

    pub fn text(&mut self, key: &str, value: &str) -> &mut Self {
        self.plain(key, quoted(value))
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn append(&mut self, other: Section) {
        self.lines.extend(other.lines);
    }

    /// Writes a list, unless it is empty.
    pub fn list(&mut self, key: &str, items: &[impl AsRef<str>]) -> &mut Self {
        if items.is_empty() {
            return self;
        }
        let items: Vec<_> = items.iter().map(|item| quoted(item.as_ref())).collect();
        self.plain(key, format!("[{}]", items.join(", ")))
    }
}

/// In the order in which they are printed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Assumption,
    Warning,
    Note,
}

#[derive(Default)]
pub struct Draft {
    sections: Vec<Section>,
    /// Each variable that the user has to set, and to what.
    variables: Vec<(String, String)>,
    notes: Vec<(Kind, String)>,
}

impl Draft {
    /// Returns a section, and adds it if it is new. The empty name is the top of the file.
    pub fn section(&mut self, name: &str) -> &mut Section {
        let header = if name.is_empty() { String::new() } else { format!("\n[{name}]\n") };
        match self.sections.iter().position(|section| section.header == header) {
            Some(index) => &mut self.sections[index],
            None => self.sections.push_mut(Section { header, lines: Vec::new() }),
        }
    }

    pub fn add_outbox(&mut self) -> &mut Section {
        self.sections.push_mut(Section { header: "\n[[outbox]]\n".into(), lines: Vec::new() })
    }

    pub fn has_outbox(&self) -> bool {
        self.sections.iter().any(|section| section.header.contains("[[outbox]]"))
    }

    pub fn add_rule(&mut self) -> &mut Section {
        let header = "\n[[tables.rules]]\n".into();
        self.sections.push_mut(Section { header, lines: Vec::new() })
    }

    /// States something that the files do not say, and that the records depend on.
    pub fn assume(&mut self, what: impl Into<String>) {
        self.add_note(Kind::Assumption, what.into());
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.add_note(Kind::Warning, warning.into());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.add_note(Kind::Note, note.into());
    }

    fn add_note(&mut self, kind: Kind, text: String) {
        if !self.notes.iter().any(|(_, known)| *known == text) {
            self.notes.push((kind, text));
        }
    }

    /// Writes a key that has a default. Without its `value`, the key gets one that no command
    /// accepts, so that a forgotten variable is not taken for the default.
    pub fn set_or_require(&mut self, section: &str, key: &str, value: Option<&str>, option: &str) {
        let path = format!("{section}.{key}");
        let unset = format!("\"set {}", values::variable(&path));
        self.section(section).text(key, value.unwrap_or(&unset));
        if value.is_none() {
            self.require_env(&path, format!("the value of {option}"));
        }
    }

    pub fn variable(&mut self, name: &str, content: impl Display) {
        if !self.variables.iter().any(|(known, _)| known == name) {
            self.variables.push((name.to_owned(), content.to_string()));
        }
    }

    /// Asks the user to set `key` through an environment variable.
    pub fn require_env(&mut self, key: &str, content: impl Display) {
        let name = match key.strip_prefix("kafka.properties.") {
            Some(property) => format!("kafka.properties.{}", property.replace('.', "_")),
            None => key.to_owned(),
        };
        self.variable(&values::variable(&name), content);
    }

    /// Asks the user to set `key` through an environment variable, if `option` is set.
    pub fn secret(&mut self, options: &mut Options, option: &str, key: &str) {
        if options.take(option).is_some() {
            self.require_env(key, format!("the value of {option}"));
        }
    }

    /// Writes a value that is normally not secret. If it contains a private key or is a reference,
    /// the user is asked to set it through an environment variable instead.
    pub fn copy(&mut self, section: &str, key: &str, value: &str, origin: &str) {
        if is_reference(value) || has_private_key(value) {
            self.require_env(&format!("{section}.{key}"), format!("the value of {origin}"));
        } else {
            self.section(section).text(key, value);
        }
    }

    pub fn finish(&mut self, left_out: LeftOut, steps: Vec<String>) -> Result<Imported, Fault> {
        left_out.warnings.into_iter().for_each(|warning| self.warn(warning));
        let to_set =
            self.variables.iter().map(|(name, it)| (Kind::Note, format!("Set {name} to {it}.")));
        let mut sorted = Vec::from_iter(to_set.chain(self.notes.clone()));
        sorted.sort_by_key(|(kind, _)| *kind);
        let label = |kind| ["ASSUMED", "warning", "note"][kind as usize];
        let steps = (1..).zip(steps).map(|(number, step)| ("move", format!("{number}. {step}")));
        let notes = sorted.into_iter().map(|(kind, text)| (label(kind), text)).chain(steps);
        let notes = Vec::from_iter(notes.map(|(label, text)| (label, printable(&text))));
        let mut toml = String::from("# Imported from a Debezium connector.\n");
        for (label, text) in &notes {
            toml += &comment(&format!("{label}: {text}"));
        }
        if !left_out.without_effect.is_empty() {
            let list = printable(&left_out.without_effect.join(", "));
            toml += &comment(&format!("Left out, since they change no record: {list}."));
        }
        toml.push('\n');
        for section in self.sections.iter().filter(|section| !section.lines.is_empty()) {
            toml += &format!("{}{}\n", section.header, section.lines.join("\n"));
        }
        self.check(&toml).map_err(|fault| Fault {
            what: format!("the connector cannot be imported: in the result, {}", fault.what),
            ..fault
        })?;
        Ok(Imported { toml, notes })
    }

    fn check(&self, toml: &str) -> Result<(), Fault> {
        let placeholder = |name: &str| match name.rsplit('_').next() {
            Some("URL") => "https://unknown",
            Some("EXTENSIONS") => "name=unknown",
            _ => "unknown",
        };
        let variables =
            self.variables.iter().map(|(name, _)| (name.into(), placeholder(name).into()));
        let mut document = Document::parse(toml, DEFAULT_FILE)?;
        environment::apply(&mut document, variables)?;
        build(&document, Path::new(""), Purpose::Relay).map(drop)
    }
}

/// Formats `text` as a list item in a wrapped TOML comment.
fn comment(text: &str) -> String {
    let mut lines = String::new();
    let mut line = String::from("# -");
    for word in text.split(' ') {
        if line.len() + word.len() >= COMMENT_WIDTH {
            lines += &(std::mem::replace(&mut line, "#  ".into()) + "\n");
        }
        line += &format!(" {word}");
    }
    lines + &line + "\n"
}
