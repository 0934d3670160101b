//! `postrider schema`: check, register and validate.

use std::path::{Path, PathBuf};

use super::{flags, input, output};
use crate::config;
use crate::model::{Fault, decode_text, printable};
use crate::registry::contracts::{self, Entry, Mode, Report, Selection, Status};

const MAX_SAMPLE_MEBIBYTES: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check every local schema against the registry, under its subject's compatibility mode
    Check(Scope),
    /// Register the local schemas, if all of them pass the check
    Register {
        #[command(flatten)]
        scope: Scope,
        /// Set the subjects' mode: BACKWARD, FORWARD or FULL, each also with _TRANSITIVE, or NONE
        #[arg(long, value_name = "MODE")]
        compatibility: Option<Mode>,
        /// Show what would be registered, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Check a sample payload against its local schema, with no server
    Validate {
        /// A file with one JSON payload, or - for standard input
        file: PathBuf,
        /// The event's type [default: the file's name, or the only record]
        #[arg(long = "type", value_name = "TYPE")]
        event_type: Option<String>,
    },
}

#[derive(clap::Args)]
struct Scope {
    /// A topic that the schemas are for; repeat for more [default: those found in the configuration
    /// and the registry]
    #[arg(long = "topic", value_name = "TOPIC", value_parser = flags::topic_name)]
    topics: Vec<String>,
    /// Only this event type; repeat for more
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
}

impl From<Scope> for Selection {
    fn from(Scope { topics, types }: Scope) -> Selection {
        Selection { topics, types }
    }
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = config::load_for_schemas(config_file)?;
    match args.command {
        Command::Check(scope) => {
            let report = contracts::check(&config, &scope.into()).await?;
            show(&report, args.json)?;
            conclude(&report, "the check failed")
        }
        Command::Register { scope, compatibility, dry_run } => {
            let report =
                contracts::register(&config, &scope.into(), compatibility, dry_run).await?;
            show(&report, args.json)?;
            if dry_run && !args.json {
                output::line("This was a dry run: nothing was changed.")?;
            }
            let began = report.schemas.iter().any(|entry| entry.status == Status::Registered);
            conclude(
                &report,
                if began { "not all was registered" } else { "nothing was registered" },
            )
        }
        Command::Validate { file, event_type } => {
            let stem = file.file_stem().unwrap_or_default().to_string_lossy();
            let result =
                contracts::validate(&config, event_type.as_deref(), &stem, &read_sample(&file)?)?;
            if args.json {
                output::json(&result)?;
            } else if result.valid {
                output::line(format_args!("The payload fits {}.", result.record))?;
            }
            result.reason.map_or(Ok(()), |reason| {
                Err(Fault::failed(format!("the payload does not fit {}", result.record))
                    .why(printable(&reason))
                    .fix("correct the payload or the schema"))
            })
        }
    }
}

fn read_sample(file: &Path) -> Result<Vec<u8>, Fault> {
    let text = decode_text(input::read(file, MAX_SAMPLE_MEBIBYTES)?);
    text.map(String::into_bytes).ok_or_else(|| input::unreadable(file, "it is not UTF-8 text"))
}

fn show(report: &Report, json: bool) -> Result<(), Fault> {
    if json {
        return output::json(report);
    }
    let entries = report.schemas.iter().flat_map(describe);
    let warnings = report.warnings.iter().map(|warning| format!("warning: {warning}"));
    entries.chain(warnings).try_for_each(|line| output::line(printable(&line)))
}

fn describe(entry: &Entry) -> Vec<String> {
    let name = entry.subject.as_ref().or(entry.record.as_ref()).or(entry.file.as_ref());
    let details = [
        entry.file.clone().filter(|file| Some(file) != name),
        entry.version.map(|version| format!("version {version}")),
        entry.id.map(|id| format!("id {id}")),
        entry.compatibility.map(|mode| mode.to_string()),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let details = if details.is_empty() { details } else { format!(" ({details})") };
    let status: &str = entry.status.into();
    let mut lines = vec![format!("{status:<13}{}{details}", name.map_or("", String::as_str))];
    for found in &entry.problems {
        let field = found.field.as_ref().map(|field| format!("{field} ")).unwrap_or_default();
        let version = found.version.map(|version| format!(" (against version {version})"));
        lines.push(format!("  {field}{}{}", found.problem, version.unwrap_or_default()));
        lines.push(format!("    fix: {}", found.fix));
    }
    if entry.status == Status::NoSubject && entry.problems.is_empty() {
        lines.push("  No subject was found to check it against; --topic names one.".to_owned());
    }
    lines
}

fn conclude(report: &Report, outcome: &str) -> Result<(), Fault> {
    if report.ok {
        return Ok(());
    }
    let failed = report.schemas.iter().filter(|entry| !entry.problems.is_empty()).count();
    let total = report.schemas.len();
    Err(Fault::failed(format!("{outcome}: problems with {failed} of {total} schemas")))
}
