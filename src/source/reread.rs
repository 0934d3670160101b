//! Fills in the large values that an update left unchanged, from the table's row as it is now.

use super::context::Context;
use crate::item::{Need, Request, RereadQuery};
use crate::model::{Cell, Change, Fault, Rows};
use crate::plan::TablePlan;

/// The lookup for one change.
#[derive(Default)]
pub struct Reread(Option<Result<Rows, Fault>>);

impl Reread {
    pub fn note_row(&mut self, row: Result<Rows, Fault>) {
        self.0 = Some(row);
    }

    /// A value keeps its placeholder if the row is gone, or has a value that no longer fits.
    pub fn fill<'a>(
        &'a mut self,
        plan: &TablePlan,
        change: &mut Change<'a>,
        xid: u32,
        context: &Context<'_>,
    ) -> Result<(), Need> {
        let mut columns = plan.columns_to_reread(change);
        if columns.is_empty() {
            return Ok(());
        }
        let (Some(table), Some(table_schema), Some(after)) =
            (context.selection.table(plan.table()), plan.table_schema(), &mut change.after)
        else {
            return Ok(());
        };
        columns.retain(|column| !table.withheld.contains(column));
        if let Some(Err(fault)) = self.0.take_if(|row| row.is_err()) {
            return Err(Need::back_off(fault));
        }
        let Some(Ok(rows)) = &self.0 else {
            let key = table_schema
                .key
                .iter()
                .map(|at| after[*at].text().map(String::from))
                .collect::<Option<Vec<_>>>();
            let Some(key) = key.filter(|key| !key.is_empty() && !columns.is_empty()) else {
                return Ok(());
            };
            return Err(Request::Reread(RereadQuery {
                table: table.clone(),
                table_schema: table_schema.clone(),
                key,
                columns,
                xid,
            })
            .into());
        };
        for at in columns
            .iter()
            .filter(|_| rows.count() > 0)
            .filter_map(|name| table_schema.index_of(name))
        {
            let cell = Cell::from(rows.value(0, at));
            if plan.can_write(at, cell) {
                after[at] = cell;
            }
        }
        Ok(())
    }
}
