//! `postrider dlq`

mod change;
mod context;
mod corrections;
mod discard;
mod erase;
mod export;
mod filter;
mod import;
mod json_lines;
mod list;
mod outcome;
mod purge;
mod request;
mod reread;
mod selection;
mod summary;
mod table;

use std::path::Path;

use self::context::Context;
use crate::cli::configuration;
use crate::dead_letters::DeadLetterAdmin;
use crate::model::Fault;
use crate::postgres::Database;
use crate::postgres::connect::Connector;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Count the open dead letters by cause, type and topic, and name the keys that they hold
    Summary,
    /// List dead letters, oldest first
    List(list::ListArgs),
    /// Show one dead letter, with its row
    Show(list::ShowArgs),
    /// Publish dead letters, each with the others of its key, in order
    ///
    /// A key stops at a letter that fails again, which gives exit status 1.
    Replay(request::ReplayArgs),
    /// Give up on dead letters, and release the events held behind them
    ///
    /// This cannot be undone. --all and --key also choose held letters, whose events may be valid.
    /// To have those published, discard only the letters ahead of them, by id or with --kind.
    Discard(request::DiscardArgs),
    /// Print open dead letters as JSON lines, to be corrected for `dlq import`
    Export(export::Args),
    /// Apply the corrections in an edited export, and replay its letters
    Import(import::Args),
    /// Remove closed dead letters
    Purge(purge::Args),
    /// Erase the content of a key's dead letters, and discard those that are open
    Erase(erase::Args),
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = configuration::load(config_file).await?;
    let database = Database::connect(&Connector::new(&config.postgres, &config.name)?).await?;
    let admin = DeadLetterAdmin::open(&database, &config.postgres.schema, &config.name).await?;
    let context = Context { config: &config, database: &database, admin, json: args.json };
    match args.command {
        Command::Summary => summary::run(&context).await,
        Command::Export(args) => export::run(&context, args).await,
        Command::Import(args) => import::run(&context, args).await,
        Command::Purge(args) => purge::run(&context, args).await,
        Command::Erase(args) => erase::run(&context, args).await,
        Command::List(args) => list::list(&context, args).await,
        Command::Show(args) => list::show(&context, args).await,
        Command::Replay(args) => request::replay(&context, args).await,
        Command::Discard(args) => request::discard(&context, args).await,
    }
}
