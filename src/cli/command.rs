//! The commands. Their comments are the text of `--help`, the manual pages and the reference.

use std::path::Path;

use clap::{CommandFactory, Subcommand};

use super::{
    Cli, accept_gap, audit, completions, dlq, doctor, flags, import_debezium, init, man, moving,
    pause, preview, resend, run, schema, setup, status, tail, teardown, trace,
};
use crate::model::Fault;

#[derive(Subcommand)]
pub enum Command {
    /// Relay events until SIGTERM or SIGINT
    Run(run::Args),
    /// Write a starting configuration, schema and table migration
    ///
    /// It chooses keys with which the relay can start at once, and explains them in the file.
    Init(init::Args),
    /// Print the configuration that does what a Debezium connector does
    ///
    /// It connects to nothing. Its assumptions, the variables to set and the steps of the move go
    /// to standard error, and into the file. If any option cannot be imported, it names them all
    /// and exits with 2.
    ImportDebezium(import_debezium::Args),
    /// Create what the relay needs, or print it for an administrator to run
    ///
    /// That is the publications, the relay's tables, the topics whose names are fixed, and the
    /// slot. If existing rows are to be published, the slot is left to the first `run`.
    Setup(setup::Args),
    /// Print the records that rows would become, and publish nothing
    ///
    /// Positions are made up. It exits with 1 if a row would be a bad event.
    Preview(preview::Args),
    /// Print events, decoded
    ///
    /// It shows committed events, and joins no consumer group.
    Tail(tail::Args),
    /// Draft, try out, check and register schemas
    ///
    /// These commands need only `[encoding]`, with `[registry]` to check or register and
    /// `[postgres]` to read rows. They exit with 1 when they find a problem.
    Schema(schema::Args),
    /// Look at dead letters, and correct, replay or remove them
    ///
    /// A change is a request in the table, which the relay serves now or when it next runs.
    Dlq(dlq::Args),
    /// Check everything that the relay depends on, and say how to fix problems
    ///
    /// It changes nothing. What stops events is an error, and gives exit status 1. Weak durability
    /// is a warning.
    Doctor(doctor::Args),
    /// Show the relay's state and progress, whether or not it is running
    Status(status::Args),
    /// Find out where one event is
    ///
    /// If the row is gone, it searches the newest records of each topic. A search that hits its
    /// bound gives `unknown`, never `missing`.
    Trace(trace::Args),
    /// Compare the outbox and the tables with Kafka, and resend what is missing
    ///
    /// For an outbox it compares ids and topics, not payloads. A row that is older than its topic's
    /// retention counts as `expired` even if it was never published, so after so long a gap use
    /// `resend`. For a captured table it compares each row with its key's last record. Filters
    /// other than --topic leave the tables out.
    ///
    /// It exits with 1 if anything is missing, stale or surplus, or could not be judged. A repair
    /// says its cost first, and on a terminal asks. It sends nothing if a part could not be seen,
    /// or while the relay is behind, since an earlier repair may still wait in the WAL.
    Audit(audit::Args),
    /// Publish chosen rows again
    ///
    /// A copy of an outbox's row keeps its id, and gets today's encoding, a new position and the
    /// header `postrider.resent`. Copies go in the order of `created_at`, not of their commits.
    /// They arrive after any newer events with their keys, and on a compacted topic replace them.
    /// It exits with 1 if one becomes a dead letter.
    ///
    /// Run it with the relay's own configuration: a relay whose outbox differs logs a warning and
    /// sends nothing, and the command cannot tell. If the publication is an adopted one, it gives
    /// the SQL to run first.
    Resend(resend::Args),
    /// Stop publishing, in every process of the relay and across restarts
    ///
    /// If the relay takes longer than --wait, the pause stays stored and the exit status is 1.
    Pause(pause::PauseArgs),
    /// End a pause
    Resume(pause::FollowArgs),
    /// Hand a stopped relay over to a new name, or to another Kafka cluster
    ///
    /// It needs both clusters, and can be run again after a failure.
    Move(moving::Args),
    /// Remove the relay's slot, publication, tables and checkpoint
    ///
    /// Your own tables, the event topics and what others still use stay. It refuses while the relay
    /// runs, says what would be lost, and asks. It removes nothing unless it may remove everything,
    /// but clears PostgreSQL even if Kafka is down.
    Teardown(flags::ConfirmArgs),
    /// Accept that WAL is lost, and let the relay resume past it
    ///
    /// It shows what that costs, and asks. It refuses if a relay of the same name is running on
    /// another database, but cannot detect one that is stopped or idle.
    AcceptGap(accept_gap::Args),
    /// Print the script with which a shell completes commands and flags
    Completions(completions::Args),
    /// Write the manual pages
    Man(man::Args),
}

pub async fn run(command: Command, file: Option<&Path>) -> Result<(), Fault> {
    match command {
        Command::Run(args) => run::run(args, file).await,
        Command::Init(args) => init::run(args, file).await,
        Command::ImportDebezium(args) => import_debezium::run(&args),
        Command::Setup(args) => setup::run(args, file).await,
        Command::Preview(args) => preview::run(args, file).await,
        Command::Tail(args) => tail::run(args, file).await,
        Command::Schema(args) => schema::run(args, file).await,
        Command::Dlq(args) => dlq::run(args, file).await,
        Command::Doctor(args) => doctor::run(args, file).await,
        Command::Status(args) => status::run(args, file).await,
        Command::Trace(args) => trace::run(args, file).await,
        Command::Audit(args) => audit::run(args, file).await,
        Command::Resend(args) => resend::run(args, file).await,
        Command::Pause(args) => pause::pause(args, file).await,
        Command::Resume(args) => pause::resume(args, file).await,
        Command::Move(args) => moving::run(args, file).await,
        Command::Teardown(args) => teardown::run(args, file).await,
        Command::AcceptGap(args) => accept_gap::run(args, file).await,
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Man(args) => man::run(args, Cli::command()),
    }
}
