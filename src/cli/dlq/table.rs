//! Dead letters as a table of text.

use crate::config::Config;
use crate::dead_letters::Summary;
use crate::model::printable;

const HEADING: [&str; 7] = ["ID", "TOPIC", "KEY", "TYPE", "STATE", "KIND", "REASON"];
const TYPE_COLUMN: usize = 3;
const MAX_CELL_CHARS: usize = 60;

pub struct Table {
    /// The last column is not padded.
    widths: [usize; HEADING.len() - 1],
    shows_type: bool,
}

impl Table {
    pub fn new(config: &Config) -> Self {
        // With captured tables, only the type distinguishes a row's update from its delete.
        let shows_type = config.tables.is_some();
        Table { widths: std::array::from_fn(|column| HEADING[column].len()), shows_type }
    }

    /// Widens the columns for this letter. Call for each before the first line.
    pub fn fit(&mut self, letter: &Summary) {
        for (width, cell) in self.widths.iter_mut().zip(cells(letter)) {
            *width = cell.chars().count().clamp(*width, MAX_CELL_CHARS);
        }
    }

    pub fn heading(&self) -> String {
        self.line(HEADING.map(String::from))
    }

    pub fn row(&self, letter: &Summary) -> String {
        self.line(cells(letter))
    }

    fn line(&self, [first @ .., reason]: [String; HEADING.len()]) -> String {
        let padded: String = (0..first.len())
            .filter(|column| *column != TYPE_COLUMN || self.shows_type)
            .map(|column| format!("{:1$}  ", first[column], self.widths[column]))
            .collect();
        padded + &reason
    }
}

fn cells(letter: &Summary) -> [String; HEADING.len()] {
    let state = match &letter.request {
        Some(request) => format!("to {request}"),
        None => letter.state.clone(),
    };
    let [key, name] = [&letter.key, &letter.event_type].map(|it| it.as_deref().unwrap_or("-"));
    let reason =
        letter.held_by.as_ref().map_or(letter.reason.clone(), |id| format!("it waits behind {id}"));
    [&letter.id, &letter.topic, key, name, &state, &letter.kind, &reason].map(printable)
}
