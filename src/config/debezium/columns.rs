//! The options that mask columns and choose a key's columns, as `[[tables.rules]]`.

use super::draft::Draft;
use super::lists::{self, Pattern};
use super::options::Options;
use crate::config::masks::Mask;
use crate::config::spelling::{identifier, quoted};

const HASH: &str = "column.mask.hash.";

/// A mask in the relay's spelling, and the patterns for its columns.
pub struct ColumnMask {
    /// The option's name, up to where it may have a salt.
    pub option: &'static str,
    mask: String,
    pub columns: Vec<Pattern>,
}

/// Returns the masks so that a later one wins, as the first does in Debezium.
pub fn read_masks(options: &mut Options, draft: &mut Draft) -> Vec<ColumnMask> {
    let (mut masks, mut salts) = (Vec::new(), Vec::new());
    for (start, option) in [
        (HASH, "column.mask.hash"),
        ("column.mask.with.", "column.mask.with"),
        ("column.truncate.to.", "column.truncate.to"),
    ] {
        for name in options.names_below(start).into_iter().rev() {
            // Messages name the option, and so must not get its salt.
            options.take(option);
            options.rename(&name, option);
            let columns = lists::patterns(options, option);
            let rest = &name[start.len()..];
            let mask = match (start, rest.split_once(".with.salt."), rest.strip_suffix(".chars")) {
                (HASH, Some((algorithm, salt)), _) => {
                    salts.extend((!columns.is_empty()).then(|| salt.to_owned()));
                    match algorithm.strip_prefix("v2.") {
                        Some(algorithm) => format!("digest:{algorithm}"),
                        None => format!("digest-v1:{algorithm}"),
                    }
                }
                ("column.mask.with.", _, Some(count)) => format!("asterisks:{count}"),
                ("column.truncate.to.", _, Some(count)) => format!("truncate:{count}"),
                _ => String::new(),
            };
            match Mask::parse(&mask) {
                _ if columns.is_empty() => {}
                Ok(mask) => masks.push(ColumnMask { option, mask: mask.to_string(), columns }),
                Err(_) => {
                    options.refuse(option, "is not a mask that Debezium reads", "check its name")
                }
            }
        }
    }
    salts.dedup();
    match salts.len() {
        0 => {}
        1 => draft
            .require_env("tables.mask_key", "the salt, which ends the name of column.mask.hash"),
        _ => options.refuse(
            "column.mask.hash",
            "has several salts",
            "the relay has one for all columns",
        ),
    }
    masks
}

pub fn write_masks(draft: &mut Draft, masks: &[ColumnMask]) {
    for ColumnMask { mask, columns, .. } in masks {
        let rule = draft.add_rule().list("match", &["/.*/"]).plain("optional", true);
        for column in columns {
            rule.text(&format!("mask.{}", quoted(&column.item())), mask);
        }
        draft.note(
            "As in Debezium, a mask passes over a column that is not text. Unlike there, a hashed \
             column is hashed in the key too, and a key's column can have no other mask.",
        );
    }
}

/// Translates `message.key.columns`, which is `table:column,column` for each table.
pub fn write_keys(options: &mut Options, draft: &mut Draft) {
    const OPTION: &str = "message.key.columns";
    let text = options.text(OPTION).unwrap_or_default();
    for item in text.split(';').map(str::trim).filter(|item| !item.is_empty()) {
        let read = item.rsplit_once(':').and_then(|(table, columns)| {
            let name = |column: &str| lists::literal(column.trim()).map(|it| identifier(&it));
            let columns: Option<Vec<_>> = columns.split(',').map(name).collect();
            Pattern::new(table.trim()).zip(columns)
        });
        let Some((table, columns)) = read else {
            let fix = "write schema.table:column,column, with each column by its name";
            return options.refuse(OPTION, "has an item that the relay cannot read", fix);
        };
        let rule = draft.add_rule().list("match", &[table.item()]).plain("optional", true);
        rule.list("key.columns", &columns);
    }
}
