//! The records that existing rows would become, by the plans that the relay uses.

use super::dry_run::{DryRun, Preview};
use super::tables::former_names;
use crate::catalog::{self, CatalogScan, Provision, trouble};
use crate::codec::{self, Codec};
use crate::config::Config;
use crate::model::{
    CapturedTable, Change, Fault, KeyRange, Lsn, Operation, Position, Relation, Side,
    SnapshotMarker, SourceInfo, TableName, nearest, with_suggestion,
};
use crate::plan::TablePlan;
use crate::ports::RowStream;
use crate::postgres::{Database, KeyOrder, TableRows, TextRows, snapshot};
use crate::telemetry::now_ms;

const BATCH_BYTES: usize = 1 << 20;

/// An outbox or a captured table.
pub enum Subject {
    Outbox { index: usize, relation: Relation },
    Table(Box<CapturedTable>),
}

impl Subject {
    pub fn name(&self) -> &TableName {
        match self {
            Subject::Outbox { relation, .. } => &relation.table,
            Subject::Table(table) => &table.name,
        }
    }
}

/// Checks the configuration against the catalog, and returns what has one of the `names`, or all.
pub async fn subjects(
    config: &Config,
    database: &Database,
    names: &[String],
) -> Result<Vec<Subject>, Fault> {
    let is_chosen =
        |table: &TableName| names.is_empty() || names.iter().any(|it| table.is_called(it));
    let relations = Provision { config, database }.tables(false).await?.into_iter().enumerate();
    let mut subjects =
        Vec::from_iter(relations.map(|(index, relation)| Subject::Outbox { index, relation }));
    let history = former_names(config).await.unwrap_or_else(|Fault { what, .. }| {
        let risk = "a hidden column that was renamed may be shown";
        tracing::warn!("{risk}, since the checkpoint cannot be read: {what}");
        Default::default()
    });
    if let Some(scan) = CatalogScan::take_with_history(config, database, history).await? {
        scan.stray_rule.clone().map_or(Ok(()), Err)?;
        let troubles = Vec::from_iter(scan.troubles().iter().filter(|it| is_chosen(&it.table)));
        trouble::as_one(&troubles).map_or(Ok(()), Err)?;
        subjects.extend(scan.found().into_iter().map(|table| Subject::Table(table.into())));
    }
    let is_unknown = |name: &&String| !subjects.iter().any(|it| it.name().is_called(name));
    if let Some(name) = names.iter().find(is_unknown) {
        let known = Vec::from_iter(subjects.iter().map(|it| it.name().to_string()));
        let whole = if name.contains('.') { name.clone() } else { format!("public.{name}") };
        let near = nearest(&whole, known.iter().map(String::as_str));
        return Err(Fault::config(format!("the relay does not publish {name}"))
            .fix(with_suggestion(near, "name an outbox, or a table that tables.include chooses")));
    }
    subjects.retain(|it| is_chosen(it.name()));
    Ok(subjects)
}

pub struct Previewer<'a> {
    config: &'a Config,
    database: &'a Database,
    dry_run: DryRun<'a>,
}

impl<'a> Previewer<'a> {
    pub async fn new(config: &'a Config, database: &'a Database) -> Result<Self, Fault> {
        snapshot::begin(database, None).await?;
        Ok(Previewer { config, database, dry_run: DryRun::new(config)? })
    }

    /// Passes the records of the first `limit` rows to `show`, and returns their number.
    pub async fn run(
        &mut self,
        subject: &Subject,
        limit: usize,
        mut show: impl FnMut(Preview) -> Result<(), Fault>,
    ) -> Result<u64, Fault> {
        let (plan, key_codec, mut stream) = self.open(subject, limit).await?;
        let mut ordinal = 0;
        loop {
            let rows = stream.next_rows(BATCH_BYTES).await?;
            for cells in (0..rows.count()).map(|row| rows.cells(row)) {
                let source_info = SourceInfo {
                    commit_time_us: now_ms() * 1000,
                    xid: 0,
                    lsn: Lsn::default(),
                    last_commit_lsn: None,
                    transaction: None,
                };
                let read = Operation::Read(SnapshotMarker::Within);
                let row = plan.row(read, Change::insert(cells), source_info);
                ordinal += 1;
                let position = Position { lsn: source_info.lsn, ordinal };
                show(self.dry_run.record(&row, key_codec, position).await?)?;
            }
            if rows.is_last {
                return Ok(ordinal);
            }
        }
    }

    /// Returns the subject's plan, the format of its keys, and its rows.
    async fn open(
        &self,
        subject: &Subject,
        limit: usize,
    ) -> Result<(TablePlan, &'static dyn Codec, TextRows), Fault> {
        let Previewer { config, database, .. } = *self;
        match subject {
            Subject::Outbox { index, relation } => {
                let (outbox, mut relation) = (&config.outboxes[*index], relation.clone());
                let definitions = catalog::resolve_types(database, outbox, &mut relation).await?;
                let rows = snapshot::outbox_rows(database, &relation, outbox, Some(limit)).await?;
                let plan = TablePlan::for_outbox(*index, outbox, relation, &definitions)?;
                Ok((plan, codec::of(outbox.encoding.key_format), rows))
            }
            Subject::Table(table) => {
                let tables = config.tables.as_ref().expect("a table is captured by [tables]");
                let schema = catalog::table_schema(database, table).await?.ok_or_else(|| {
                    Fault::wait(Side::Other, format!("{} was altered just now", table.name))
                        .fix("run the command again")
                })?;
                let plan = TablePlan::for_table(tables, schema.clone());
                let is_read = |column: &str| plan.publishes(column);
                let rows = TableRows::of(database, table);
                let rows = rows
                    .read(&schema, is_read, (KeyRange::first(limit), &KeyOrder::default()))
                    .await?;
                Ok((plan, codec::of(tables.records.key_format), rows))
            }
        }
    }
}
