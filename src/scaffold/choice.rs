//! Chooses the outbox among a database's tables.

use super::frameworks::Framework;
use super::mapping;
use super::survey::Table;
use crate::config::Outbox;
use crate::model::{Fault, printable};

const MAX_LISTED: usize = 20;

pub struct Choice {
    pub framework: Option<Framework>,
    /// Empty if the outbox does not exist yet. Several if they are Watermill's or a pattern's.
    pub tables: Vec<Table>,
}

/// `wanted` is the outbox that `--table` names.
pub fn choose(
    mut tables: Vec<Table>,
    wanted: Option<&Outbox>,
    framework: Option<Framework>,
) -> Result<Choice, Fault> {
    if let Some(wanted) = wanted {
        tables.retain(|it| {
            it.name == wanted.table || !it.is_partition && wanted.matches_table(&it.name)
        });
        let framework = framework.or_else(|| tables.iter().find_map(Framework::of));
        // A pattern may also match tables that are no outboxes, which the relay leaves out.
        let fits =
            |it: &Table| framework.map_or_else(|| mapping::has_payload(it), |known| known.fits(it));
        if tables.iter().any(fits) {
            tables.retain(fits);
        }
        return Ok(Choice { framework, tables });
    }
    tables.retain(|it| !it.is_partition);
    let is_known = |it: &Table| Framework::of(it).is_some();
    let is_named = |it: &Table| it.name.name.to_lowercase().contains("outbox");
    let is_own = |it: &Table| is_named(it) && !is_known(it) && mapping::has_payload(it);
    match framework {
        Some(framework) => tables.retain(|it| framework.fits(it)),
        None if tables.iter().any(is_own) || !tables.iter().any(is_known) => {
            tables.retain(is_named)
        }
        None => tables.retain(is_known),
    }
    let framework_of = |it: &Table| framework.or_else(|| Framework::of(it));
    if tables.len() > 1 && tables.iter().any(|it| framework_of(it) != Some(Framework::Watermill)) {
        let names = Vec::from_iter(tables.iter().take(MAX_LISTED).map(|it| it.name.to_string()));
        let names = printable(&names.join(", "));
        return Err(Fault::config(format!("several tables could be the outbox: {names}"))
            .fix("choose one with --table, which also takes a /pattern/"));
    }
    Ok(Choice { framework: tables.first().map_or(framework, framework_of), tables })
}
