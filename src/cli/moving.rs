//! `postrider move`

use std::path::{Path, PathBuf};

use super::flags::ConfirmArgs;
use super::report::say;
use super::{configuration, output};
use crate::maintain::moving::Move;
use crate::model::{Fault, counted};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration that the relay last ran with
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    /// The new cluster already has the tables' records, so take no snapshot
    #[arg(long)]
    mirrored: bool,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let (old, new) =
        (configuration::load(Some(&args.from)).await?, configuration::load(config_file).await?);
    let planned = Move::plan(&old, &new, args.mirrored).await?;
    if old.name != new.name {
        say(format!("Relay {} becomes {}, with its dead letters.", old.name, new.name))?;
    }
    say(format!(
        "The checkpoint goes to topic {} on {}.",
        new.kafka.checkpoint_topic, new.kafka.brokers
    ))?;
    if planned.changes_cluster && !args.mirrored {
        say(
            "What is published so far stays on the old cluster. Let each consumer finish there before it moves.",
        )?;
    }
    if planned.snapshots > 0 {
        say(format!(
            "The new cluster gets the rows of {} in a snapshot.",
            counted(planned.snapshots as u64, "table")
        ))?;
    }
    if args.confirm.dry_run {
        return Ok(());
    }
    if !args.confirm.yes {
        output::confirm("Move the relay?")?;
    }
    planned.run().await?;
    say("Moved. Start the relay with the new configuration.")?;
    say("Do not run `teardown` with the old file: it would drop the slot.")?;
    if planned.changes_cluster || old.kafka.checkpoint_topic != new.kafka.checkpoint_topic {
        say(format!(
            "Once it runs, delete topic {} on {}.",
            old.kafka.checkpoint_topic, old.kafka.brokers
        ))?;
    }
    Ok(())
}
