//! The options of Kafka Connect's transforms that change the fields of a key or a value.

use super::draft::Draft;
use super::options::Options;
use crate::config::fields::Cast;
use crate::config::release::Release;
use crate::config::values::variants;

const PACKAGE: &str = "org.apache.kafka.connect.transforms.";

pub struct FieldTransform {
    pub is_of_key: bool,
    pub edit: Edit,
    /// Whether it writes a NULL as its column's default.
    pub replaces_nulls: bool,
}

pub enum Edit {
    Replace {
        include: Vec<String>,
        exclude: Vec<String>,
        renames: Vec<(String, String)>,
    },
    /// A cast without a field is of the whole key or value.
    Cast(Vec<(Option<String>, Cast)>),
    /// Each with its field's name, which ends in `!` if the field is required.
    Insert(Vec<(Inserted, String)>),
    Extract(String),
    Mask {
        fields: Vec<String>,
        replacement: Option<String>,
    },
    ValueToKey(Vec<String>),
}

pub enum Inserted {
    Topic,
    Timestamp,
    Text(String),
}

impl FieldTransform {
    /// `None` if `class` is no such transform.
    pub fn read(
        options: &mut Options,
        draft: &mut Draft,
        prefix: &str,
        class: &str,
    ) -> Option<FieldTransform> {
        let class = class.strip_prefix(PACKAGE).unwrap_or(class);
        let (class, side) = class.split_once('$').unwrap_or((class, ""));
        let named = |name: &str| format!("{prefix}{name}");
        let edit = match (class, side) {
            ("ValueToKey", "") => Edit::ValueToKey(options.required_list(&named("fields"))),
            (_, side) if !["Key", "Value"].contains(&side) => return None,
            ("ReplaceField", _) => replace(options, draft, prefix),
            ("Cast", _) => Edit::Cast(casts(options, &named("spec"))),
            ("InsertField", _) => Edit::Insert(inserted(options, prefix)),
            ("ExtractField", _) => {
                options.allow_only(&named("field.syntax.version"), &["V1", "V2"]);
                Edit::Extract(options.required(&named("field")))
            }
            ("MaskField", _) => Edit::Mask {
                fields: options.required_list(&named("fields")),
                replacement: options.text(&named("replacement")),
            },
            _ => return None,
        };
        let replaces_nulls = options.flag(&named("replace.null.with.default")) != Some(false);
        Some(FieldTransform { is_of_key: side != "Value", edit, replaces_nulls })
    }
}

fn replace(options: &mut Options, draft: &mut Draft, prefix: &str) -> Edit {
    let mut list = |name: &str, old: &str| {
        let (name, old) = (format!("{prefix}{name}"), format!("{prefix}{old}"));
        // Kafka 4 ignores the old name. Following it hides what the user meant to hide.
        if options.has(&old) && !options.has(&name) && options.release >= Release(3, 1) {
            draft.warn(format!(
                "{old} is followed. Kafka Connect 4 ignores it, and so may have published more fields."
            ));
        }
        options.rename(&old, &name);
        options.ignore(&old);
        options.list(&name)
    };
    let (include, exclude) = (list("include", "whitelist"), list("exclude", "blacklist"));
    let option = format!("{prefix}renames");
    let renames = options.list(&option).into_iter().filter_map(|item| {
        let pair = item.split_once(':').map(|(old, new)| (old.to_owned(), new.to_owned()));
        if pair.is_none() {
            options.refuse(&option, "has an item without a ':'", "write old:new");
        }
        pair
    });
    Edit::Replace { include, exclude, renames: renames.collect() }
}

fn casts(options: &mut Options, option: &str) -> Vec<(Option<String>, Cast)> {
    let cast = |item: String| {
        let (field, name) =
            item.split_once(':').map_or((None, &*item), |(it, name)| (Some(it), name));
        let mut types = variants::<Cast>().into_iter();
        let found = types.find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        Some((field.map(|it| it.trim().to_owned()), found?.1))
    };
    let casts: Option<_> = options.required_list(option).into_iter().map(cast).collect();
    casts.unwrap_or_else(|| {
        let fix = "write field:type, with an integer, a float, boolean or string";
        options.refuse(option, "names a type that is not known", fix);
        Vec::new()
    })
}

fn inserted(options: &mut Options, prefix: &str) -> Vec<(Inserted, String)> {
    let named = |name: &str| format!("{prefix}{name}");
    // A source connector's record has neither yet, so Kafka Connect fails or writes null.
    for name in ["partition.field", "offset.field"] {
        options.unsupported(&named(name), "a rule's fields can have the position instead");
    }
    let text = options.text(&named("static.value"));
    let field = |(value, name): (Option<Inserted>, &str)| {
        let name = options.text(&named(name))?;
        Some((value?, name.trim_end_matches('?').to_owned()))
    };
    let kinds = [
        (Some(Inserted::Topic), "topic.field"),
        (Some(Inserted::Timestamp), "timestamp.field"),
        (text.map(Inserted::Text), "static.field"),
    ];
    kinds.into_iter().filter_map(field).collect()
}
