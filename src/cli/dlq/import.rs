//! `postrider dlq import`

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use serde_json::value::RawValue;

use super::context::Context;
use super::corrections::Bulk;
use super::export::Line;
use super::json_lines;
use super::outcome::{self, WaitArgs};
use super::selection::Selection;
use crate::cli::{input, output};
use crate::dead_letters::{Corrections, DeadLetterAdmin, Summary};
use crate::model::{BATCH_LETTER_BYTES, BATCH_LETTERS, Fault, StoredLetter, counted};

#[derive(clap::Args)]
pub struct Args {
    /// What `dlq export` printed, with its payloads or columns corrected; - is standard input
    file: PathBuf,
    /// Check every line, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept a corrected letter that does not fit the schemas as they are found here
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    waiting: WaitArgs,
}

struct Import<'a> {
    admin: &'a DeadLetterAdmin<'a>,
    bulk: Bulk<'a>,
    /// The lines that are still to be compared with their letters, by the letter's number.
    unread: HashMap<i64, (u64, Line)>,
    unread_bytes: usize,
    seen: BTreeSet<i64>,
    open: Vec<i64>,
}

pub async fn run(context: &Context<'_>, args: Args) -> Result<(), Fault> {
    let Some(admin) = &context.admin else {
        return Err(
            Fault::failed("this relay has no dead letters").fix("check name and postgres.url")
        );
    };
    let source = input::open(&args.file)
        .map_err(|fault| fault.fix("name a file from `dlq export`, or - for standard input"))?;
    let bulk = Bulk::begin(context, admin, !args.no_check).await?;
    let mut import = Import {
        admin,
        bulk,
        unread: HashMap::new(),
        unread_bytes: 0,
        seen: BTreeSet::new(),
        open: Vec::new(),
    };
    for (line, value) in json_lines::read(source) {
        match value {
            Ok(json) => import.take(line, &json),
            Err(error) => import.bulk.refuse(
                &place(line),
                format!("it is no JSON ({error}), and what follows was not read"),
            ),
        }
        if import.unread.len() >= BATCH_LETTERS || import.unread_bytes >= BATCH_LETTER_BYTES {
            import.compare().await?;
            output::progress(&format!("line {line}"));
        }
    }
    import.compare().await?;
    output::progress("");
    let Import { bulk, seen, open, .. } = import;
    let corrected = bulk.corrected;
    bulk.finish("line", "correct those lines, or take them out", args.dry_run).await?;
    if seen.is_empty() {
        return Err(Fault::config(format!("{} has no letters", args.file.display()))
            .fix("check the tool that wrote it"));
    }
    output::note(format!(
        "Of {}, {corrected} {} corrected, {} unchanged and {} already closed.",
        counted(seen.len() as u64, "letter"),
        if args.dry_run { "would be" } else { "are" },
        open.len() as u64 - corrected,
        seen.len() - open.len(),
    ));
    let letters = Selection::of_numbers(context, open);
    match args.dry_run || letters.numbers.is_empty() {
        true if context.json => letters.print().await,
        true => Ok(()),
        false => {
            outcome::replay(context, admin, letters, &Corrections::default(), args.waiting.wait)
                .await
        }
    }
}

fn place(line: u64) -> String {
    format!("line {line}")
}

impl Import<'_> {
    fn take(&mut self, line: u64, json: &RawValue) {
        let problem = match serde_json::from_str::<Line>(json.get()) {
            _ if !json.get().starts_with('{') => {
                "it is no JSON object; write one for each letter, with no array around them".into()
            }
            // Only this message quotes no value.
            Err(error) if error.to_string().starts_with("unknown field") => {
                error.to_string().split(", expected").next().unwrap_or_default().into()
            }
            Err(error) => format!(
                "the member that ends at its character {} has the wrong type",
                error.column()
            ),
            Ok(parsed) if !parsed.is_known_version() => "a later release has exported it".into(),
            Ok(parsed @ Line { number: Some(number), id: Some(_), .. })
                if self.seen.insert(number) =>
            {
                self.unread_bytes += json.get().len();
                self.unread.insert(number, (line, parsed));
                return;
            }
            Ok(Line { number: Some(number), id: Some(_), .. }) => {
                format!("an earlier line has letter number {number} too")
            }
            Ok(_) => "it lacks the number or the id that the export gave it".into(),
        };
        self.bulk.refuse(&place(line), problem);
    }

    async fn compare(&mut self) -> Result<(), Fault> {
        let mut lines = std::mem::take(&mut self.unread);
        self.unread_bytes = 0;
        for batch in self.admin.batches(&Vec::from_iter(lines.keys().copied())).await? {
            for (summary, letter) in self.admin.read(&batch).await? {
                let Some((line, parsed)) = lines.remove(&summary.number) else { continue };
                match corrections(parsed, &summary, &letter) {
                    Err(problem) => self.bulk.refuse(&place(line), problem),
                    Ok(_) if summary.closed_at.is_some() => {}
                    Ok(corrections) => {
                        self.open.push(summary.number);
                        self.bulk.add(&place(line), letter, corrections).await?;
                    }
                }
            }
            self.bulk.end_batch().await?;
        }
        for (line, number) in
            BTreeSet::from_iter(lines.into_iter().map(|(number, (line, _))| (line, number)))
        {
            self.bulk.refuse(&place(line), format!("this relay has no letter number {number}"));
        }
        Ok(())
    }
}

fn corrections(
    line: Line,
    summary: &Summary,
    letter: &StoredLetter,
) -> Result<Corrections, String> {
    if line.id.as_ref() != Some(&summary.id) {
        return Err(format!("letter number {} has another id", summary.number));
    }
    let shown = [
        ("topic", &line.topic, Some(&summary.topic)),
        ("key", &line.key, summary.key.as_ref()),
        ("type", &line.event_type, summary.event_type.as_ref()),
    ];
    let is_edited = |(_, given, stored): &&(_, &Option<String>, _)| {
        given.is_some() && given.as_ref() != *stored
    };
    if let Some((name, ..)) = shown.iter().find(is_edited).filter(|_| summary.closed_at.is_none()) {
        return Err(format!(
            "`{name}` is only shown; change the member of `columns` that it comes from"
        ));
    }
    let payload = match (line.payload, line.payload_text, line.payload_base64) {
        (None, None, None) => None,
        (Some(json), None, None) if !json.get().starts_with(['{', '[']) => {
            return Err("`payload` is no object or array; write any other payload as the string `payload_text`".into());
        }
        (Some(json), None, None) => {
            let is_same = letter
                .payload
                .as_ref()
                .is_some_and(|it| without_spaces(it).eq(without_spaces(json.get().as_bytes())));
            (!is_same).then(|| without_spaces(json.get().as_bytes()).collect())
        }
        (None, Some(text), None) => Some(text.into_bytes()),
        (None, None, Some(text)) => {
            Some(BASE64_STANDARD.decode(text).map_err(|_| "`payload_base64` is not Base64")?)
        }
        _ => {
            return Err(
                "it has more than one of `payload`, `payload_text` and `payload_base64`".into()
            );
        }
    };
    let mut columns = serde_json::Map::new();
    for (name, json) in line.columns {
        // A column holds text, so any other JSON stands for its own text.
        let text = serde_json::from_str::<Option<String>>(json.get())
            .unwrap_or_else(|_| Some(json.get().into()));
        if name.contains('\0') || text.as_ref().is_some_and(|it| it.contains('\0')) {
            return Err("a column has a NUL character, which PostgreSQL cannot store".into());
        }
        columns.insert(name, Value::from(text));
    }
    Ok(Corrections { payload, columns })
}

/// JSON without the whitespace between its tokens, which editing tools change.
fn without_spaces(json: &[u8]) -> impl Iterator<Item = u8> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    json.iter().copied().filter(move |byte| {
        is_in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    })
}
