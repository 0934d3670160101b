//! The privilege check, warning and prompt before `postrider audit --repair` sends anything.

use crate::cli::output;
use crate::cli::resend::REORDERING_WARNING;
use crate::config::Config;
use crate::inspect::EventStatus;
use crate::inspect::audit::{MAX_REPAIRS, Report};
use crate::maintain::resend::TableResender;
use crate::model::{Fault, counted, printable};

/// Fails if a privilege is missing, or if the user is asked (`may_ask`, on a terminal) and
/// declines.
pub async fn obtain(config: &Config, report: &Report, may_ask: bool) -> Result<(), Fault> {
    let costs = costs(report);
    if costs.is_empty() || !report.unseen.is_empty() {
        return Ok(());
    }
    // Resends and snapshots are requested through the same table, so one check covers both.
    TableResender::connect(config).await?.check().await?;
    costs.iter().for_each(|cost| output::note(printable(cost)));
    output::note("A repair cannot be undone.");
    if may_ask && output::can_ask() { output::confirm("Repair?") } else { Ok(()) }
}

fn costs(report: &Report) -> Vec<String> {
    let mut costs = Vec::new();
    let missing = report.count(EventStatus::Missing).min(MAX_REPAIRS as u64);
    if missing > 0 {
        costs.push(format!("A repair will resend {}.", counted(missing, "event")));
        costs.push(REORDERING_WARNING.into());
    }
    for table in report.tables.iter().filter(|table| table.differences() > 0) {
        if table.removable > 0 {
            let keys = counted(table.removable, "key");
            costs.push(format!("A repair will delete {keys} from topic {}.", table.topic));
        }
        let rows = counted(table.rows, "row");
        costs.push(format!("A repair will publish all of {} again: {rows}.", table.table));
    }
    costs
}
