//! `postrider teardown`

use std::path::Path;

use super::configuration;
use super::flags::ConfirmArgs;
use super::output;
use super::report::{self, say};
use crate::maintain::teardown::Teardown;
use crate::model::Fault;

pub async fn run(args: ConfirmArgs, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = configuration::load(config_file).await?;
    let teardown = Teardown::plan(&config).await?;
    let asks = !args.yes && !args.dry_run && !teardown.removals.is_empty();
    for removal in teardown.removals.iter().filter(|_| asks || args.dry_run) {
        say(format!("would remove {}", removal.what))?;
    }
    teardown.kept.iter().try_for_each(|kept| say(format!("keeping {kept}")))?;
    teardown.losses.iter().try_for_each(say)?;
    report::unseen(&teardown.unseen)?;
    if teardown.removals.is_empty() && teardown.unseen.is_empty() {
        say("There is nothing to remove.")?;
    }
    teardown.check_rights().await?.iter().try_for_each(say)?;
    if asks {
        output::confirm(
            "This cannot be undone. The outbox and the event topics stay. Remove them?",
        )?;
    }
    for removal in teardown.removals.iter().filter(|_| !args.dry_run) {
        teardown.remove(removal).await?;
        say(format!("removed {}", removal.what))?;
    }
    report::require_all_seen(&teardown.unseen, "the teardown is not complete")
        .map_err(|fault| fault.fix("run it again once it is back"))
}
