//! Collects the rows of a running query into batches.

use std::pin::Pin;

use futures_util::stream::{LocalBoxStream, Peekable};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio_postgres::SimpleQueryRow;

use crate::model::{Fault, Rows};
use crate::ports::RowStream;

pub struct TextRows(Peekable<LocalBoxStream<'static, Result<SimpleQueryRow, Fault>>>);

impl TextRows {
    pub fn new(rows: impl Stream<Item = Result<SimpleQueryRow, Fault>> + 'static) -> Self {
        TextRows(rows.boxed_local().peekable())
    }
}

impl RowStream for TextRows {
    async fn next_rows(&mut self, max_bytes: usize) -> Result<Rows, Fault> {
        let mut rows = Rows::default();
        while rows.bytes() < max_bytes
            && let Some(row) = self.0.try_next().await?
        {
            rows.push((0..row.len()).map(|column| row.get(column)));
        }
        rows.is_last = Pin::new(&mut self.0).peek().await.is_none();
        Ok(rows)
    }
}
