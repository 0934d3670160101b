//! Decides whether a relation in the stream is an outbox, a captured table or neither.

use super::outbox_columns::resolve_types;
use super::route::Router;
use crate::config::{Config, Outbox};
use crate::model::{Fault, Gap, Relation, RelationColumn, Route};
use crate::plan::TablePlan;
use crate::ports::RouteQuery;
use crate::postgres::{Database, catalog, table_catalog, xid_snapshot};

pub async fn route(
    config: &Config,
    database: &Database,
    RouteQuery { relation, xid, outboxes, captured, past, exclusions }: RouteQuery<'_>,
) -> Result<(Route, Vec<Gap>), Fault> {
    let now = xid_snapshot::take(database).await?;
    // A commit is streamed but invisible while it waits for a synchronous standby.
    if !now.sees(xid)
        && xid_snapshot::is_altering(database, xid, relation.oid).await?
        && !xid_snapshot::after(database, &[xid]).await?.sees(xid)
    {
        return Ok((Route::NotVisible, Vec::new()));
    }
    let by_name = |name| outboxes.iter().position(|outbox| outbox.table == name);
    let mut outbox = by_name(relation.table.clone())
        .or_else(|| outboxes.iter().position(|outbox| outbox.oid == relation.oid));
    let mut gaps = Vec::new();
    if outbox.is_none() {
        let names = catalog::names_with_ancestors(database, relation.oid).await?;
        if names.is_empty() {
            gaps = gaps_of_dropped(database, relation, outboxes).await?;
        }
        outbox = names.into_iter().find_map(by_name);
    }
    // A table that a pattern has yet to find, or that is gone by now.
    let is_match = |it: &Outbox| {
        it.matches_table(&relation.table) && TablePlan::check_outbox(it, relation).is_ok()
    };
    outbox = outbox.or_else(|| {
        config
            .outboxes
            .iter()
            .position(|it| is_match(it) && (it.filter.is_none() || config.has_own_publication()))
    });
    if let Some(index) = outbox {
        let mut relation = relation.clone();
        let definitions = resolve_types(database, &config.outboxes[index], &mut relation).await?;
        return Ok((Route::Outbox { index, relation, definitions }, gaps));
    }
    let Some((tables, captured)) = config.tables.as_ref().zip(captured) else {
        tracing::info!(
            "ignoring changes of {}, which is in the publication and is no outbox",
            relation.table
        );
        return Ok((Route::Ignored, gaps));
    };
    let router = Router { config, tables, database, exclusions, captured, past, lsn: now.lsn };
    Ok((router.route(relation, &mut gaps).await?, gaps))
}

/// A gap for each outbox that a dropped table may have been a child of. The catalog no longer says.
async fn gaps_of_dropped(
    database: &Database,
    dropped: &Relation,
    outboxes: &[Relation],
) -> Result<Vec<Gap>, Fault> {
    let has = |it: &RelationColumn| dropped.columns.iter().any(|own| own.name == it.name);
    let mut gaps = Vec::new();
    for outbox in outboxes.iter().filter(|outbox| outbox.columns.iter().all(has)) {
        // The stream describes a partition too, but sends its rows under the root's name.
        let entries = table_catalog::entries(database, Some(outbox.oid)).await?;
        if entries.iter().any(|it| it.oid == outbox.oid && it.is_partitioned) {
            continue;
        }
        let reason = format!(
            "{} may have been its child, and was dropped before its rows were read",
            dropped.table
        );
        gaps.push(Gap::dropped(
            &outbox.table,
            reason,
            xid_snapshot::take(database).await?.cutoff(),
        ));
    }
    Ok(gaps)
}
