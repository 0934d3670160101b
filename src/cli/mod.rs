//! The command line, with one file per command.

mod accept_gap;
mod audit;
mod completions;
mod configuration;
mod dlq;
mod doctor;
mod flags;
mod import_debezium;
mod init;
mod input;
mod man;
mod moving;
mod output;
mod pause;
mod preview;
mod report;
mod resend;
mod rows;
mod run;
mod schema;
mod setup;
mod status;
mod tail;
mod teardown;
mod time;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::model::{Fault, FaultKind, printable};
use crate::telemetry::logs;

/// Relays outbox events and table changes from PostgreSQL's WAL to Kafka, and never skips one.
#[derive(Parser)]
#[command(name = "postrider", version)]
struct Cli {
    /// The configuration [default: postrider.toml, or the environment alone]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// How the log is written
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: logs::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Relay events until SIGTERM or SIGINT
    Run(run::Args),
    /// Write a starting configuration, schema and table migration
    Init(init::Args),
    /// Print the configuration that does what a Debezium connector does
    ImportDebezium(import_debezium::Args),
    /// Create what the relay needs, or print it for an administrator to run
    Setup(setup::Args),
    /// Print the records that rows would become, and publish nothing
    Preview(preview::Args),
    /// Print events, decoded
    Tail(tail::Args),
    /// Draft, try out, check and register schemas
    Schema(schema::Args),
    /// Look at dead letters, and correct, replay or remove them
    Dlq(dlq::Args),
    /// Check everything that the relay depends on, and say how to fix problems
    Doctor(doctor::Args),
    /// Show the relay's state and progress, whether or not it is running
    Status(status::Args),
    /// Find out where one event is
    Trace(trace::Args),
    /// Compare the outbox and the tables with Kafka, and resend what is missing
    Audit(audit::Args),
    /// Publish chosen rows again
    Resend(resend::Args),
    /// Stop publishing, in every process of the relay and across restarts
    Pause(pause::PauseArgs),
    /// End a pause
    Resume(pause::WaitArgs),
    /// Hand a stopped relay over to a new name, or to another Kafka cluster
    Move(moving::Args),
    /// Remove the relay's slot, publication, tables and checkpoint
    Teardown(flags::ConfirmArgs),
    /// Accept that WAL is lost, and let the relay resume past it
    AcceptGap(accept_gap::Args),
    /// Print the script with which a shell completes commands and flags
    Completions(completions::Args),
    /// Write the manual pages
    Man(man::Args),
}

pub fn main() -> ExitCode {
    tune_allocator();
    let cli = Cli::parse();
    let log_format = cli.log_format;
    logs::start(cli.log_level, log_format);
    // Keeps OpenSSL from cleaning up at exit, under librdkafka's threads.
    openssl::init();
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch(cli));
            // A call to a broker that is down would otherwise hold up the exit.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Fault::failed(format!("cannot start: {error}"))),
    };
    let Err(fault) = outcome else { return ExitCode::SUCCESS };
    match log_format {
        logs::Format::Text => report(&fault),
        logs::Format::Json => logs::log_fatal(&fault),
    }
    ExitCode::from(match fault.kind {
        FaultKind::Wait | FaultKind::Failed => 1,
        FaultKind::Config => 2,
        FaultKind::Block => 3,
    })
}

async fn dispatch(cli: Cli) -> Result<(), Fault> {
    let file = cli.config.as_deref();
    match cli.command {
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

fn report(fault: &Fault) {
    let fix = fault
        .fix
        .iter()
        .flat_map(|fix| format!("fix: {fix}").lines().map(printable).collect::<Vec<_>>());
    let lines: Vec<_> = std::iter::once(format!("error: {}", printable(&fault.what)))
        .chain(fault.why.iter().flat_map(|why| why.lines().map(printable)))
        .chain(fix)
        .collect();
    output::note(lines.join("\n  "));
}

/// librdkafka allocates a record's parts on one thread and frees them on another. glibc's fast bins
/// only make that slower, by a tenth of a drain's CPU time.
#[allow(unsafe_code, reason = "the setting has no safe interface")]
fn tune_allocator() {
    // SAFETY: no other thread runs yet.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
    }
}
