//! The options of `ExtractNewRecordState`.

use super::draft::Draft;
use super::options::Options;
use super::version::LAST_WITH_OLD_DELETES;
use crate::config::fields::envelope_path;
use crate::config::record_options::Deletes;
use crate::config::release::Release;

pub struct Unwrap {
    /// What a delete's own record becomes. `None` if it is dropped.
    pub delete: Option<Deletes>,
    /// Whether the tombstone that follows a delete passes.
    pub keeps_tombstones: bool,
    /// Items of a rule's `fields` and `headers`.
    pub fields: Vec<String>,
    pub headers: Vec<String>,
    pub topic_column: Option<String>,
    pub replaces_nulls: bool,
}

impl Unwrap {
    pub fn read(options: &mut Options, draft: &mut Draft, prefix: &str) -> Unwrap {
        let (delete, keeps_tombstones) = deletes(options, draft, prefix);
        let fix = "leave the columns out with column.exclude.list";
        options.unsupported(&format!("{prefix}drop.fields.header.name"), fix);
        options.ignore_all(&format!("{prefix}drop.fields."));
        let replaces = options.flag(&format!("{prefix}replace.null.with.default"));
        Unwrap {
            delete,
            keeps_tombstones,
            fields: added(options, draft, &format!("{prefix}add.fields")),
            headers: added(options, draft, &format!("{prefix}add.headers")),
            topic_column: options.text(&format!("{prefix}route.by.field")),
            replaces_nulls: delete == Some(Deletes::Mark) && replaces != Some(false),
        }
    }
}

fn deletes(options: &mut Options, draft: &mut Draft, prefix: &str) -> (Option<Deletes>, bool) {
    let [mode, old_mode, old_flag] =
        ["delete.tombstone.handling.mode", "delete.handling.mode", "drop.tombstones"]
            .map(|name| format!("{prefix}{name}"));
    let release = options.release;
    let mut pass_over = |options: &mut Options, option: &str| {
        if options.take(option).is_some() {
            draft.warn(format!(
                "{option} is left out, since Debezium {release} does not read it here."
            ));
        }
    };
    // No release reads `delete-to-tombstone` and the old options, so it settles the matter.
    let is_new =
        options.peek(&mode).is_some_and(|it| it.eq_ignore_ascii_case("delete-to-tombstone"));
    if release < Release(2, 5) && !is_new {
        pass_over(options, &mode);
    }
    if release <= LAST_WITH_OLD_DELETES && !options.has(&mode) {
        let modes =
            [("drop", None), ("none", Some(Deletes::Null)), ("rewrite", Some(Deletes::Mark))];
        return (
            options.choice(&old_mode, &modes).flatten(),
            options.flag(&old_flag) == Some(false),
        );
    }
    pass_over(options, &old_mode);
    pass_over(options, &old_flag);
    let modes = [
        ("tombstone", (Some(Deletes::Null), false)),
        ("drop", (None, false)),
        ("delete-to-tombstone", (Some(Deletes::Tombstone), false)),
        ("rewrite", (Some(Deletes::Mark), false)),
        ("rewrite-with-tombstone", (Some(Deletes::Mark), true)),
    ];
    options.choice(&mode, &modes).unwrap_or(modes[0].1)
}

/// Reads `add.fields` or `add.headers`. As in Debezium, a name that the envelope lacks is skipped.
fn added(options: &mut Options, draft: &mut Draft, option: &str) -> Vec<String> {
    let prefix_option = format!("{option}.prefix");
    let is_empty = options.peek(&prefix_option) == Some("");
    let prefix = options.text(&prefix_option).unwrap_or(if is_empty { "" } else { "__" }.into());
    let mut items = Vec::new();
    for (number, item) in (1..).zip(options.list(option)) {
        let (what, name) = item.split_once(':').unwrap_or((&item, &item));
        let name = if what == item { name.replace('.', "_") } else { name.trim().to_owned() };
        match envelope_path(what.trim(), options.release) {
            Some(path) => items.push(format!("{path}:{prefix}{name}")),
            None if ["before", "after", "source", "transaction"].contains(&what)
                || what.starts_with("before.")
                || what.starts_with("after.") =>
            {
                let problem = format!("has an item, number {number}, that is a struct or a column");
                options.refuse(option, problem, "name single values of the envelope, such as op");
            }
            None => draft.warn(format!(
                "Item {number} of {option} is left out, since the envelope of Debezium {} has no such field.",
                options.release
            )),
        }
    }
    items
}
