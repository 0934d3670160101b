//! Turns the transforms that some tables pass into `[[tables.rules]]`.

use super::draft::{Draft, Section};
use super::edits::Edits;
use super::field_transforms::{Edit, FieldTransform, Inserted};
use super::options::Options;
use super::routers::TopicRouter;
use super::transforms::{Condition, Step, Transform};
use super::unwrap::Unwrap;
use crate::config::record_options::{Deletes, RecordKind};
use crate::config::spelling::{identifier, quoted};

const ENVELOPE: [&str; 8] =
    ["before", "after", "source", "op", "transaction", "ts_ms", "ts_us", "ts_ns"];

/// Why a step cannot follow those before it, and the fix.
type Refusal = (&'static str, &'static str);

const OUT_OF_ORDER: Refusal = (
    "cannot be combined with the transforms before it",
    "remove it, and write what it does as a rule",
);
const NEEDS_ROW: Refusal =
    ("is not supported on an envelope", "put ExtractNewRecordState before it");

/// Tables that pass the same transforms, as items of a rule's `match` and `except`.
pub struct Group<'a> {
    pub steps: Vec<&'a Step>,
    pub matches: Vec<String>,
    pub except: Vec<String>,
}

impl Group<'_> {
    /// Starts a rule. Like a transform, it ignores tables and columns that are not there.
    pub fn add_rule<'d>(&self, draft: &'d mut Draft) -> &'d mut Section {
        let rule = draft.add_rule().list("match", &self.matches).list("except", &self.except);
        rule.plain("optional", true)
    }
}

/// What the transforms so far make of a table's records.
#[derive(Default)]
pub struct Outcome<'a> {
    /// Each with whether the value was still an envelope.
    routers: Vec<(&'a TopicRouter, bool)>,
    /// Whether a field has the topic that the last router gave.
    has_topic_field: bool,
    topic_column: Option<&'a str>,
    kind: RecordKind,
    /// What a delete's own record is without an envelope. `None` if it is dropped.
    delete: Option<Deletes>,
    /// Whether a tombstone follows that record.
    has_tombstone: bool,
    fields: Vec<String>,
    headers: Vec<String>,
    masks: Vec<(String, String)>,
    replaces_nulls: bool,
    key_columns: Vec<String>,
    key_fields: Vec<String>,
    key: Edits,
    value: Edits,
}

impl<'a> Outcome<'a> {
    pub fn of(
        options: &mut Options,
        draft: &mut Draft,
        steps: &[&'a Step],
        tombstones: bool,
    ) -> Self {
        let mut outcome = Outcome { has_tombstone: tombstones, ..Outcome::default() };
        for step in steps {
            if let Err((problem, fix)) = outcome.apply(step, draft) {
                options.refuse(&step.option, problem, fix);
            }
        }
        outcome
    }

    fn has_envelope(&self) -> bool {
        self.kind == RecordKind::Envelope
    }

    fn apply(&mut self, step: &'a Step, draft: &mut Draft) -> Result<(), Refusal> {
        let by_value = (step.condition == Condition::HasNoValue).then_some(!step.negate);
        match (&step.transform, by_value) {
            (Transform::Filter, Some(true)) => {
                self.has_tombstone = false;
                self.delete = self.delete.filter(|it| *it == Deletes::Mark);
            }
            // These let a record without a value pass, so such a predicate changes nothing.
            (Transform::Fields(fields), Some(false)) if !fields.is_of_key => {
                self.edit(step, fields, draft)?
            }
            (Transform::Unwrap(unwrap), Some(false)) => {
                let has_tombstone = self.has_tombstone;
                self.unwrap(unwrap)?;
                self.has_tombstone = has_tombstone;
            }
            (_, Some(_)) => {
                let fix =
                    "the relay can drop tombstones, and otherwise treats them like other records";
                return Err(("is not supported with RecordIsTombstone", fix));
            }
            (Transform::Unwrap(unwrap), None) => self.unwrap(unwrap)?,
            (Transform::Reroute(router), None) => self.reroute(router)?,
            (Transform::Fields(fields), None) => self.edit(step, fields, draft)?,
            (Transform::InsertHeader { name, text }, None) => {
                self.headers.push(format!("'{text}':{name}"))
            }
            // An EventRouter passes what is no envelope, and the caller takes the other two cases.
            (Transform::Route(_) | Transform::Decode { .. } | Transform::Filter, None) => {}
        }
        Ok(())
    }

    fn unwrap(&mut self, unwrap: &'a Unwrap) -> Result<(), Refusal> {
        self.has_tombstone &= unwrap.keeps_tombstones;
        if !self.has_envelope() {
            // It takes each null value for a tombstone.
            self.delete = self.delete.filter(|it| *it == Deletes::Mark || unwrap.keeps_tombstones);
            return Ok(());
        }
        require(ENVELOPE.iter().all(|it| self.value.0.name_of(it) == Some(it)))?;
        (self.kind, self.delete, self.value) = (RecordKind::Row, unwrap.delete, Edits::default());
        self.fields.clone_from(&unwrap.fields);
        self.headers.extend(unwrap.headers.iter().cloned());
        self.topic_column = unwrap.topic_column.as_deref();
        self.replaces_nulls |= unwrap.replaces_nulls;
        Ok(())
    }

    fn reroute(&mut self, router: &'a TopicRouter) -> Result<(), Refusal> {
        require(self.topic_column.is_none() && !self.has_topic_field)?;
        if let Some((name, _)) = &router.table_field {
            let is_first = self.routers.iter().all(|(it, _)| it.table_field.is_none());
            require(is_first && self.key_fields.is_empty() && self.key.admit(name))?;
        }
        require(!router.is_by_logical_table || self.key_columns.is_empty())?;
        self.routers.push((router, self.has_envelope()));
        Ok(())
    }

    fn edit(
        &mut self,
        step: &Step,
        transform: &FieldTransform,
        draft: &mut Draft,
    ) -> Result<(), Refusal> {
        let FieldTransform { is_of_key, edit, .. } = transform;
        if self.has_envelope() && !is_of_key {
            let named: Vec<&String> = match edit {
                Edit::Replace { include, exclude, renames } => {
                    include.iter().chain(exclude).chain(renames.iter().map(|it| &it.0)).collect()
                }
                Edit::Cast(casts) => casts.iter().flat_map(|it| &it.0).collect(),
                Edit::Mask { fields, .. } => fields.iter().collect(),
                _ => Vec::new(),
            };
            let is_member = |name: &&String| ENVELOPE.contains(&name.as_str());
            if !named.iter().all(is_member) {
                draft.warn(format!(
                    "{} names fields that are not the envelope's. It does not reach a row's columns, \
                     in Debezium or here. To hide a column, give it a mask in a rule.",
                    step.option
                ));
            }
            match edit {
                Edit::Cast(_) | Edit::Mask { .. } if !named.iter().any(is_member) => return Ok(()),
                Edit::Extract(field)
                    if field == "after" && self.value.0.name_of(field) == Some(field) =>
                {
                    (self.kind, self.delete) = (RecordKind::After, Some(Deletes::Null));
                    (self.value, self.fields) = Default::default();
                    return Ok(());
                }
                Edit::Replace { .. } | Edit::Insert(_) => {}
                _ => return Err(NEEDS_ROW),
            }
        } else if !is_of_key {
            self.replaces_nulls |= transform.replaces_nulls;
        }
        self.edit_fields(*is_of_key, edit)
    }

    fn edit_fields(&mut self, is_of_key: bool, edit: &Edit) -> Result<(), Refusal> {
        let (edits, added) = match is_of_key {
            true => (&mut self.key, &mut self.key_fields),
            false => (&mut self.value, &mut self.fields),
        };
        match edit {
            Edit::Replace { include, exclude, renames } => {
                require(edits.0.extract.is_none())?;
                edits.replace(include, exclude, renames);
                require(edits.0.keep.as_ref().is_none_or(|it| !it.is_empty()))
            }
            Edit::Cast(casts) => {
                require(casts.iter().all(|(field, cast)| edits.cast(field.as_deref(), *cast)))
            }
            Edit::Extract(field) => require(edits.extract(field)),
            Edit::Insert(inserted) => inserted.iter().try_for_each(|(value, name)| {
                let what = match value {
                    Inserted::Topic if self.routers.is_empty() => "default_topic".into(),
                    Inserted::Topic => "topic".into(),
                    Inserted::Timestamp => "no_timestamp".into(),
                    Inserted::Text(text) => format!("'{text}'"),
                };
                self.has_topic_field |= what == "topic";
                added.push(format!("{what}:{name}"));
                let is_constant = !matches!(value, Inserted::Topic) || self.topic_column.is_none();
                require(is_constant && edits.admit(name.trim_end_matches('!')))
            }),
            Edit::Mask { .. } if is_of_key => Err((
                "gives different rows the same key",
                "a rule can give a key's column the mask \"hash\"",
            )),
            Edit::Mask { fields, replacement } => {
                let mask =
                    replacement.as_ref().map_or("redact".into(), |it| format!("redact:{it}"));
                for origin in Vec::from_iter(fields.iter().flat_map(|it| self.value.origins(it))) {
                    require(self.is_column(&origin) && !self.value.0.cast.contains_key(&origin))?;
                    self.masks.push((origin, mask.clone()));
                }
                Ok(())
            }
            Edit::ValueToKey(fields) => self.key_from_value(fields),
        }
    }

    /// Whether a field of the value was a column at the start.
    fn is_column(&self, origin: &str) -> bool {
        let is_added = |item: &String| item.trim_end_matches('!').ends_with(&format!(":{origin}"));
        origin != "__deleted" && !self.fields.iter().any(is_added)
    }

    fn key_from_value(&mut self, fields: &[String]) -> Result<(), Refusal> {
        if self.has_envelope() {
            return Err(NEEDS_ROW);
        }
        (self.key, self.key_fields, self.key_columns) = Default::default();
        for field in fields {
            let origin = self.value.origins(field).into_iter().next();
            let origin = origin.filter(|it| self.is_column(it)).ok_or(OUT_OF_ORDER)?;
            if origin != *field {
                self.key.0.rename.insert(origin.clone(), field.clone());
            }
            self.key.0.cast.extend(self.value.0.cast.get(&origin).map(|it| (origin.clone(), *it)));
            self.key_columns.push(identifier(&origin));
        }
        Ok(())
    }

    pub fn write(&self, draft: &mut Draft, group: &Group, tombstones: bool) {
        for (router, had_envelope) in &self.routers {
            let rule = group.add_rule(draft);
            rule.text("topic_pattern", &router.topic.pattern);
            rule.text("topic_replacement", &router.topic.text);
            match (router.is_by_logical_table, had_envelope) {
                (false, _) => drop(rule.plain("rename_schemas", false)),
                (true, false) => drop(rule.list("rename_schemas", &["key"])),
                (true, true) => {}
            }
            match &router.table_field {
                None => drop(rule.plain("unique_keys", true)),
                Some((name, rewrite)) => {
                    rule.text("key.table_field", name);
                    if let Some(rewrite) = rewrite {
                        rule.text("key.table_pattern", &rewrite.pattern);
                        rule.text("key.table_replacement", &rewrite.text);
                    }
                }
            }
        }
        let mut rule = Section::default();
        self.write_record(&mut rule, tombstones);
        if !rule.is_empty() {
            group.add_rule(draft).append(rule);
        }
    }

    fn write_record(&self, rule: &mut Section, tombstones: bool) {
        if !self.has_envelope() {
            // A tombstone is all that is left of a delete whose own record is dropped.
            let deletes = self.delete.unwrap_or(Deletes::Tombstone);
            rule.text("record", self.kind.into()).text("deletes", deletes.into());
            rule.plain("tombstones", self.has_tombstone || self.delete == Some(Deletes::Tombstone));
        } else if self.has_tombstone != tombstones {
            rule.plain("tombstones", self.has_tombstone);
        }
        rule.list("fields", &self.fields).list("headers", &self.headers);
        if let Some(column) = self.topic_column {
            rule.text("topic_column", &identifier(column));
        }
        for (column, mask) in &self.masks {
            rule.text(&format!("mask.{}", quoted(&identifier(column))), mask);
        }
        if self.replaces_nulls {
            rule.plain("replace_nulls", true);
        }
        if !self.key_columns.is_empty() {
            rule.list("key.columns", &self.key_columns).plain("key.from_value", true);
        }
        rule.list("key.fields", &self.key_fields);
        self.key.write(rule, "key");
        self.value.write(rule, "value");
    }
}

fn require(is_possible: bool) -> Result<(), Refusal> {
    is_possible.then_some(()).ok_or(OUT_OF_ORDER)
}
