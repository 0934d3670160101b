//! The log: one line to an entry, on standard error.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use crate::model::printable;

/// Libraries stay silent at any level: theirs would log query parameters, which are payloads.
pub fn start(level: LevelFilter) {
    let escaped = debug_fn(|line: &mut Writer<'_>, _: &Field, value: &dyn Debug| {
        line.write_str(&printable(&format!("{value:?}")))
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false)
        .fmt_fields(escaped.delimited(" "));
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("postrider", level))
        .init();
}
