//! `postrider dlq export`

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::context::Context;
use super::filter::LetterFilter;
use super::selection::Selection;
use crate::cli::output;
use crate::dead_letters::Summary;
use crate::inspect::letters::LetterCheck;
use crate::model::{Fault, StoredLetter, counted};
use crate::plan::CHANGE_COLUMN;

const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// The events' ids [default: all open dead letters]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Write JSON payloads as strings too, for a tool that would round their numbers
    #[arg(long)]
    text: bool,
    #[command(flatten)]
    filters: LetterFilter,
}

/// One line of an export. An import needs only `number` and `id`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Line {
    pub version: Option<u32>,
    pub number: Option<i64>,
    pub id: Option<String>,
    pub topic: Option<String>,
    pub key: Option<String>,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    kind: Option<String>,
    /// What is wrong with the letter itself, whether or not it is held.
    fault: Option<String>,
    held_by: Option<String>,
    committed_at: Option<String>,
    /// Raw, so that a number keeps its digits.
    pub columns: indexmap::IndexMap<String, Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    pub payload: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
}

fn even_null<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}

impl Line {
    pub fn is_known_version(&self) -> bool {
        self.version.is_none_or(|version| version == FORMAT_VERSION)
    }

    fn of(summary: Summary, letter: StoredLetter, fault: Option<String>, as_text: bool) -> Line {
        let raw = |value: Value| serde_json::value::to_raw_value(&value).expect("a value is JSON");
        let mut columns = letter.columns;
        columns.shift_remove(CHANGE_COLUMN);
        let mut line = Line {
            version: Some(FORMAT_VERSION),
            number: Some(summary.number),
            id: Some(summary.id),
            topic: Some(summary.topic),
            key: summary.key,
            event_type: summary.event_type,
            kind: Some(summary.kind),
            fault,
            held_by: summary.held_by,
            committed_at: Some(summary.committed_at),
            columns: columns.into_iter().map(|(name, value)| (name, raw(value))).collect(),
            ..Line::default()
        };
        match letter.payload.map(String::from_utf8) {
            Some(Ok(text)) => match as_one_line(&text).filter(|_| !as_text) {
                Some(json) => line.payload = Some(json),
                None => line.payload_text = Some(text),
            },
            Some(Err(binary)) => {
                line.payload_base64 = Some(BASE64_STANDARD.encode(binary.as_bytes()))
            }
            None => {}
        }
        line
    }
}

/// `None` unless the text is a JSON object or array.
fn as_one_line(text: &str) -> Option<Box<RawValue>> {
    let json: &RawValue = serde_json::from_str(text).ok()?;
    let is_container = json.get().starts_with(['{', '[']);
    is_container.then(|| RawValue::from_string(json.get().replace(['\n', '\r'], " ")).ok())?
}

pub async fn run(context: &Context<'_>, args: Args) -> Result<(), Fault> {
    let letters = Selection::of(context, &args.filters.filter(args.ids, Some(false)), None).await?;
    let (mut letter_check, mut unchecked) =
        (LetterCheck::new(context.config, context.database), None);
    let print = async |batch: Vec<(Summary, StoredLetter)>| {
        for (summary, letter) in batch {
            let fault = letter_check.own_fault(&summary, &letter).await.unwrap_or_else(|fault| {
                unchecked = Some(fault);
                None
            });
            output::json_line(&Line::of(summary, letter, fault.map(|bad| bad.reason), args.text))?;
        }
        Ok(())
    };
    letters.for_each_batch(print).await?;
    unchecked.inspect(|fault| {
        tracing::warn!("`fault` is null for held letters that could not be checked: {fault}")
    });
    output::note(format!("Exported {}.", counted(letters.numbers.len() as u64, "letter")));
    Ok(())
}
