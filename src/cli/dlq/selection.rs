//! The dead letters that a command has chosen. Only their numbers are kept, and the rest is read a
//! page at a time.

use super::context::Context;
use super::table::Table;
use crate::cli::output::{self, JsonArray};
use crate::dead_letters::{Filter, Summary};
use crate::model::{Fault, StoredLetter};

const PAGE_LETTERS: usize = 1000;

pub struct Selection<'a> {
    context: &'a Context<'a>,
    /// Oldest first.
    pub numbers: Vec<i64>,
}

impl<'a> Selection<'a> {
    pub async fn of(
        context: &'a Context<'a>,
        filter: &Filter,
        limit: Option<i64>,
    ) -> Result<Self, Fault> {
        let numbers = match &context.admin {
            Some(admin) => admin.numbers(filter, limit).await?,
            None => Vec::new(),
        };
        Ok(Selection { context, numbers })
    }

    pub fn of_numbers(context: &'a Context<'a>, numbers: Vec<i64>) -> Self {
        Selection { context, numbers }
    }

    /// Passes the letters with their content to `visit`, in batches of a bounded size.
    pub async fn for_each_batch(
        &self,
        mut visit: impl AsyncFnMut(Vec<(Summary, StoredLetter)>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(admin) = &self.context.admin else { return Ok(()) };
        for (done, page) in (0..).step_by(PAGE_LETTERS).zip(self.numbers.chunks(PAGE_LETTERS)) {
            output::progress(&if done == 0 {
                String::new()
            } else {
                format!("{done} of {} letters", self.numbers.len())
            });
            for batch in admin.batches(page).await? {
                visit(admin.read(&batch).await?).await?;
            }
        }
        output::progress("");
        Ok(())
    }

    /// The letters as they are when each page is awaited.
    pub fn pages(&self) -> impl Iterator<Item = impl Future<Output = Result<Vec<Summary>, Fault>>> {
        self.numbers.chunks(PAGE_LETTERS).map(async |numbers| {
            let filter = Filter { numbers: numbers.to_vec(), ..Filter::default() };
            self.context.list(&filter, None).await
        })
    }

    pub async fn for_each(&self, mut visit: impl FnMut(&Summary)) -> Result<(), Fault> {
        for page in self.pages() {
            page.await?.iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Prints them as JSON or as a table.
    pub async fn print(&self) -> Result<(), Fault> {
        if self.context.json {
            let mut array = JsonArray::default();
            for page in self.pages() {
                array.extend(&page.await?)?;
            }
            return array.finish();
        }
        if self.numbers.is_empty() {
            return output::line("No dead letters.");
        }
        let mut table = Table::new(self.context.config);
        self.for_each(|letter| table.fit(letter)).await?;
        output::line(table.heading())?;
        for page in self.pages().take_while(|_| !output::is_stdout_closed()) {
            page.await?.iter().try_for_each(|letter| output::line(table.row(letter)))?;
        }
        Ok(())
    }
}
