//! `postrider accept-gap`

use std::path::Path;

use super::configuration;
use super::flags::ConfirmArgs;
use super::output;
use crate::maintain::accept_gap::{GapAcceptor, ResumePoint};
use crate::model::{Fault, printable};

pub async fn run(args: ConfirmArgs, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = configuration::load(config_file).await?;
    // Release the connections and locks while the user decides, and check again afterwards.
    let gap = match GapAcceptor::connect_and_lock(&config).await? {
        Some(acceptor) => acceptor.find_gap().await?,
        None => {
            return output::line(
                "There is no gap to accept: a relay has the slot, and is not blocked by one.",
            );
        }
    };
    let Some((gap, costs)) = gap else { return output::line("There is no gap to accept.") };
    output::line(format!("The gap: {}.", printable(&gap.cause.what)))?;
    if let Some(why) = &gap.cause.why {
        output::line(printable(why))?;
    }
    output::line(match gap.resume_point {
        ResumePoint::AtCheckpoint => {
            "The relay would resume from its checkpoint, with the dead letters that are left."
        }
        ResumePoint::AtSlot => {
            "The relay would resume from the slot's position, and publish nothing that was committed before."
        }
        ResumePoint::WithNewSlot => {
            "The relay would get a new slot, and publish nothing that was committed before now."
        }
    })?;
    costs.iter().try_for_each(|cost| output::line(printable(cost)))?;
    output::line("Accepting the gap cannot be undone.")?;
    if args.dry_run {
        return Ok(());
    }
    if !args.yes {
        output::confirm("Accept the gap?")?;
    }
    let acceptor = GapAcceptor::connect_and_lock(&config).await?;
    acceptor
        .ok_or_else(|| Fault::failed("a relay has taken the slot meanwhile"))?
        .accept(&gap)
        .await?;
    output::line("Accepted. A blocked relay resumes automatically.")?;
    output::line(
        "`postrider audit --repair` then sends those of the gap's events whose rows are still there.",
    )
}
