//! `postrider doctor`

use std::path::Path;
use std::time::Duration;

use super::configuration;
use super::output;
use super::report::{self, say};
use crate::inspect::doctor::{self, Finding, Report, Severity};
use crate::model::{Fault, counted};

#[derive(clap::Args)]
pub struct Args {
    /// Warn of a writing transaction that has been open for this long
    #[arg(long, value_name = "AGE", default_value = "5m", value_parser = humantime::parse_duration)]
    long_transaction: Duration,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = configuration::load_if_reachable(config_file).await?;
    let report = report::with_progress(doctor::run_checks(&config, args.long_transaction), || {
        "checking".into()
    })
    .await?;
    if args.json {
        output::json(&report)?
    } else {
        show(&report)?
    }
    match report.ok {
        true => Ok(()),
        false => Err(Fault::failed(format!(
            "doctor found {}",
            counted(count(&report, Severity::Error), "error")
        ))),
    }
}

fn count(report: &Report, severity: Severity) -> u64 {
    report.findings.iter().filter(|finding| finding.severity == severity).count() as u64
}

fn show(report: &Report) -> Result<(), Fault> {
    for Finding { check, severity, problem, why, fix } in &report.findings {
        let label = if *severity == Severity::Error { "error" } else { "warning" };
        say(format!("{label}: {problem} [{check}]"))?;
        why.iter().try_for_each(|why| report::indented(why))?;
        report::indented(&format!("fix: {fix}"))?;
        say("")?;
    }
    for unseen in &report.unseen {
        say(format!("Could not see {}, so its checks were not all made.", unseen.part.title()))?;
    }
    say(format!(
        "{}, {}, {} passed.",
        counted(count(report, Severity::Error), "error"),
        counted(count(report, Severity::Warning), "warning"),
        counted(report.passed.len() as u64, "check")
    ))
}
