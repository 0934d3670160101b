//! `postrider pause` and `resume`

use std::path::Path;
use std::time::Duration;

use super::report::{field, say, with_progress};
use crate::config;
use crate::maintain::pause::Pauser;
use crate::model::Fault;

const MAX_REASON_CHARS: usize = 200;

#[derive(clap::Args)]
pub struct PauseArgs {
    /// A note for others, which `status`, the log and the status page show
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
    #[command(flatten)]
    waiting: FollowArgs,
}

#[derive(clap::Args)]
pub struct FollowArgs {
    /// How long to wait for the relay to follow
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
}

fn reason(text: &str) -> Result<String, String> {
    match text.chars().count() {
        ..=MAX_REASON_CHARS => Ok(text.into()),
        _ => Err(format!("write at most {MAX_REASON_CHARS} characters")),
    }
}

pub async fn pause(args: PauseArgs, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = config::load(config_file)?;
    let pauser = Pauser::connect(&config).await?;
    let pausing = pauser.pause(args.reason.as_deref(), args.waiting.wait);
    let costs = with_progress(pausing, || "waiting for the last checkpoint".into()).await?;
    say(format!("{} is paused until `postrider resume`, even if it restarts.", config.name))?;
    costs.iter().try_for_each(say)
}

pub async fn resume(args: FollowArgs, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = config::load(config_file)?;
    let (pauser, name) = (Pauser::connect(&config).await?, &config.name);
    if !pauser.resume().await? {
        return say(format!("{name} was not paused by `postrider pause`."));
    }
    match with_progress(pauser.await_leader(args.wait), || "waiting for a leader".into()).await? {
        None => say(format!(
            "The pause is over. No process of {name} is running; `postrider run` starts one."
        )),
        Some(process) => {
            say(format!("The pause is over, and {name} is {}.", process.state))?;
            field("  because", process.details.reason)?;
            field("  fix", process.details.fix)
        }
    }
}
