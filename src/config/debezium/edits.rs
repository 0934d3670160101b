//! Adds up several transforms of a key's or a value's fields, for one rule.

use super::draft::Section;
use crate::config::fields::{Cast, FieldEdits};
use crate::config::spelling::quoted;

/// A transform names fields as the one before left them, and a rule as they were at the start.
#[derive(Default)]
pub struct Edits(pub FieldEdits);

impl Edits {
    /// The fields that may be called `name` by now. The columns of the table are not known.
    pub fn origins(&self, name: &str) -> Vec<String> {
        let candidates = self.0.rename.keys().map(String::as_str).filter(|it| *it != name);
        let is_origin = |origin: &&str| self.0.name_of(origin) == Some(name);
        candidates.chain([name]).filter(is_origin).map(String::from).collect()
    }

    pub fn replace(
        &mut self,
        include: &[String],
        exclude: &[String],
        renames: &[(String, String)],
    ) {
        let origins =
            |names: &[String]| Vec::from_iter(names.iter().flat_map(|it| self.origins(it)));
        let (kept, dropped) = (origins(include), origins(exclude));
        let renamed = renames
            .iter()
            .flat_map(|(old, new)| self.origins(old).into_iter().map(|it| (it, new.clone())));
        let renamed = Vec::from_iter(renamed);
        self.0.rename.extend(renamed);
        if !include.is_empty() {
            self.0.keep = Some(kept);
        }
        self.0.drop.get_or_insert_default().extend(dropped);
    }

    /// `field` is `None` for a bare value. Returns false if a rule cannot express the cast.
    pub fn cast(&mut self, field: Option<&str>, cast: Cast) -> bool {
        let origins = match (field, &self.0.extract) {
            (Some(name), None) => self.origins(name),
            (None, Some(origin)) => vec![origin.clone()],
            _ => return false,
        };
        origins
            .into_iter()
            .all(|origin| self.0.cast.insert(origin, cast).is_none_or(|it| it == cast))
    }

    /// Returns false if there is no such field.
    pub fn extract(&mut self, field: &str) -> bool {
        let origin = self.origins(field).into_iter().next().filter(|_| self.0.extract.is_none());
        origin.map(|origin| self.0.extract = Some(origin)).is_some()
    }

    /// Lets a new field pass. Returns false if an earlier edit is about another of that name.
    pub fn admit(&mut self, name: &str) -> bool {
        let is_free = self.0.extract.is_none() && !self.0.named().any(|it| it == name);
        self.0.keep.iter_mut().for_each(|keep| keep.push(name.into()));
        is_free
    }

    /// `part` is `key` or `value`.
    pub fn write(&self, rule: &mut Section, part: &str) {
        let FieldEdits { keep, drop, rename, cast, extract } = &self.0;
        for (key, names) in [("keep", keep), ("drop", drop)] {
            rule.list(&format!("{part}.{key}"), names.as_deref().unwrap_or_default());
        }
        for (old, new) in rename {
            rule.text(&format!("{part}.rename.{}", quoted(old)), new);
        }
        for (field, cast) in cast {
            rule.text(&format!("{part}.cast.{}", quoted(field)), cast.into());
        }
        if let Some(field) = extract {
            rule.text(&format!("{part}.extract"), field);
        }
    }
}
