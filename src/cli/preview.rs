//! `postrider preview`: the records that existing rows would become.

use std::path::Path;

use super::{configuration, output};
use crate::codec::DecodedAs;
use crate::inspect::dry_run::Preview;
use crate::inspect::preview::{self, Previewer};
use crate::model::{Fault, printable};
use crate::postgres::Database;
use crate::postgres::connect::Connector;

#[derive(clap::Args)]
pub struct Args {
    /// An outbox or a captured table; may be repeated [default: all of them]
    #[arg(long, value_name = "NAME")]
    table: Vec<String>,
    /// How many rows of each
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print each record as a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = configuration::load(config_file).await?;
    let database = Database::connect(&Connector::new(&config.postgres, &config.name)?).await?;
    let subjects = preview::subjects(&config, &database, &args.table).await?;
    if subjects.is_empty() {
        output::note("No table is published. A logical message is in no table, so none is shown.");
    }
    let (mut previewer, mut bad) = (Previewer::new(&config, &database).await?, 0);
    for subject in &subjects {
        let show = |record: Preview| {
            bad += usize::from(record.error.is_some());
            if args.json { output::json_line(&record) } else { print(&record) }
        };
        if previewer.run(subject, args.limit as usize, show).await? == 0 {
            let name = printable(&subject.name().to_string());
            output::note(format_args!("{name} has no row to publish."));
        }
    }
    match bad {
        0 => Ok(()),
        _ => Err(Fault::failed(format!("{bad} of these rows would be bad events"))
            .fix("correct the rows or the configuration, as each one's error says")),
    }
}

fn print(record: &Preview) -> Result<(), Fault> {
    let mut lines = vec![format!("{} -> {}", record.table, record.topic)];
    let part =
        |name: &str, json: Option<&serde_json::value::RawValue>, decoded_as, absent: &str| {
            let remark = if decoded_as == DecodedAs::Base64 { " (base64)" } else { "" };
            format!("  {name:<7} {}{remark}", json.map_or(absent, |json| json.get()))
        };
    if let Some(error) = &record.error {
        lines.push(format!("  error   {}", error.reason));
    } else {
        lines.push(part("key", record.key.as_deref(), record.key_encoding, "(none)"));
        let headers = record.headers.iter();
        lines.extend(headers.map(|(name, value)| {
            format!("  header  {name}: {}", value.as_deref().unwrap_or("(null)"))
        }));
        lines.push(part("value", record.value.as_deref(), record.value_encoding, "(tombstone)"));
    }
    lines.iter().try_for_each(|line| output::line(printable(line)))
}
