//! `postrider accept-gap`

use std::path::Path;

use super::flags::Consent;
use super::output;
use crate::config;
use crate::maintain::accept_gap::{Scene, WayOn};
use crate::model::{Fault, printable};

pub async fn run(args: Consent, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = config::load(config_file)?;
    // Release the connections and locks while the user decides, and check again afterwards.
    let gap = match Scene::enter(&config).await? {
        Some(scene) => scene.find_gap().await?,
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
    output::line(match gap.way_on {
        WayOn::AtCheckpoint => {
            "The relay would resume from its checkpoint, with the dead letters that are left."
        }
        WayOn::AtSlot => {
            "The relay would resume from the slot's position, and publish nothing that was committed before."
        }
        WayOn::WithNewSlot => {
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
    let scene = Scene::enter(&config).await?;
    scene
        .ok_or_else(|| Fault::failed("a relay has taken the slot meanwhile"))?
        .accept(&gap)
        .await?;
    output::line("Accepted. A blocked relay resumes automatically.")?;
    output::line(
        "`postrider audit --repair` then sends those of the gap's events whose rows are still there.",
    )
}
