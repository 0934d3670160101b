//! `postrider init`: the starting files of a new relay.

use std::fs;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use super::output;
use crate::config::DEFAULT_FILE;
use crate::model::{Fault, printable};
use crate::scaffold::{self, Framework, Request};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write [default: the folder of --config, or the current one]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Generate the configuration from this database. It is only read, and no password is saved
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// The outbox table, or a /pattern/ [default: the one with "outbox" in its name, a framework's, or public.outbox]
    #[arg(long)]
    table: Option<String>,
    /// The framework that writes the outbox [default: recognised from its table]
    #[arg(long, value_name = "NAME", value_parser = framework_parser())]
    framework: Option<Framework>,
    /// The relay's name [default: the database's, or my-service]
    #[arg(long)]
    name: Option<String>,
    /// Kafka's brokers, with commas between them
    #[arg(long, value_name = "LIST", default_value = "localhost:9092")]
    brokers: String,
    /// The schema registry
    #[arg(long, value_name = "URL", default_value = "http://localhost:8081")]
    registry: String,
    /// Print the files, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

fn framework_parser() -> impl TypedValueParser<Value = Framework> {
    PossibleValuesParser::new(Framework::VARIANTS.iter().map(<&str>::from))
        .try_map(|name| name.parse::<Framework>())
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let Args { folder, database, table, framework, name, brokers, registry, dry_run, force } = args;
    let configuration =
        folder.unwrap_or_default().join(config_file.unwrap_or(Path::new(DEFAULT_FILE)));
    let folder = configuration.parent().unwrap_or(Path::new(""));
    let scaffold =
        scaffold::plan(&Request { database, table, framework, name, brokers, registry }).await?;
    let mut files = vec![(configuration.clone(), scaffold.configuration)];
    files.extend(scaffold.files.into_iter().map(|(path, text)| (folder.join(path), text)));

    if !force && !dry_run {
        refuse_to_overwrite(&files)?;
    }
    for (path, text) in &files {
        if dry_run {
            let verb = if would_overwrite(path, text) { "replace, with --force," } else { "write" };
            output::line(format_args!("Would {verb} {}:\n\n{text}", shown(path)))?;
        } else {
            write(path, text)?;
            output::line(format_args!("Wrote {}", shown(path)))?;
        }
    }
    output::line("")?;
    for note in &scaffold.notes {
        output::line(printable(note))?;
    }
    let file = shown(&configuration);
    let flag = if file == DEFAULT_FILE { String::new() } else { format!(" --config {file}") };
    output::line(format_args!(
        "Check the addresses in {file}, run `postrider doctor{flag}`, then: postrider run{flag}"
    ))
}

fn refuse_to_overwrite(files: &[(PathBuf, String)]) -> Result<(), Fault> {
    let conflicts = files.iter().filter(|(path, text)| would_overwrite(path, text));
    let paths: Vec<_> = conflicts.map(|(path, _)| shown(path)).collect();
    if paths.is_empty() {
        return Ok(());
    }
    Err(Fault::config(format!("init would overwrite {}", paths.join(", ")))
        .why("Nothing was written.")
        .fix("name another folder, or add --force"))
}

fn would_overwrite(path: &Path, text: &str) -> bool {
    let is_same = || path.is_file() && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes());
    path.symlink_metadata().is_ok() && !is_same()
}

fn write(path: &Path, text: &str) -> Result<(), Fault> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text)).map_err(
        |error| {
            Fault::failed(format!("cannot write {}: {error}", shown(path)))
                .fix("name a folder that this user may write to")
        },
    )
}

fn shown(path: &Path) -> String {
    printable(&path.display().to_string())
}
