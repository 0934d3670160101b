//! `postrider schema`: draft, validate, check and register.

mod bulk;
mod check;
mod draft;
mod validate;

use std::path::Path;

use crate::model::Fault;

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
    /// Write a schema for each event type from the outbox's rows; overwrites nothing
    ///
    /// It prints each guess, and tries every row on its draft. It reads the rows twice in one
    /// snapshot, which holds back vacuum meanwhile.
    Draft(draft::Args),
    /// Try payloads on their schemas: those in a file, or the outbox's rows
    Validate(validate::Args),
    /// Check every local schema against the registry, under its subject's compatibility mode
    ///
    /// It warns of a change that the format allows and consumers would misread, such as
    /// milliseconds to microseconds. A record that another contains is checked by itself only if it
    /// has a subject, or --type or `encoding.types` names it.
    Check(check::Scope),
    /// Register the local schemas, if all of them pass the check
    Register(check::RegisterArgs),
}

pub async fn run(Args { command, json }: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    match command {
        Command::Draft(args) => draft::run(args, config_file, json).await,
        Command::Validate(args) => validate::run(args, config_file, json).await,
        Command::Check(scope) => check::check(scope, config_file, json).await,
        Command::Register(args) => check::register(args, config_file, json).await,
    }
}
