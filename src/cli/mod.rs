//! The command line, with one file per command.

mod accept_gap;
mod audit;
mod command;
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
#[cfg(test)]
mod reference;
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

use clap::Parser;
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
    command: command::Command,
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
            let outcome = runtime.block_on(command::run(cli.command, cli.config.as_deref()));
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
