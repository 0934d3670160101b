//! Output helpers shared by the commands that print reports.

use std::time::Duration;

use super::output;
use crate::inspect::Unseen;
use crate::model::{Fault, printable};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Prints a line with control characters escaped, since it may contain user data.
pub fn say(text: impl AsRef<str>) -> Result<(), Fault> {
    output::line(printable(text.as_ref()))
}

/// Prints multi-line text, such as SQL to copy, indented under the previous line.
pub fn indented(text: &str) -> Result<(), Fault> {
    text.lines().try_for_each(|line| say(format!("  {line}")))
}

/// Prints a labelled line, or nothing if there is no value.
pub fn field(label: &str, value: Option<impl AsRef<str>>) -> Result<(), Fault> {
    value.map_or(Ok(()), |value| say(format!("{label:<14}{}", value.as_ref())))
}

pub fn unseen(parts: &[Unseen]) -> Result<(), Fault> {
    for Unseen { part, reason, fix } in parts {
        say(format!("Could not see {}: {reason}", part.title()))?;
        fix.iter().try_for_each(|fix| indented(&format!("fix: {fix}")))?;
    }
    Ok(())
}

/// Fails if any part could not be inspected. For commands that need all of them.
pub fn require_all_seen(parts: &[Unseen], what: &str) -> Result<(), Fault> {
    let titles: Vec<_> = parts.iter().map(|unseen| unseen.part.title()).collect();
    match titles.is_empty() {
        true => Ok(()),
        false => {
            Err(Fault::failed(format!("{what}, since {} could not be seen", titles.join(" and "))))
        }
    }
}

/// Keeps `line` up to date on a terminal while `work` runs.
pub async fn with_progress<T>(work: impl Future<Output = T>, line: impl Fn() -> String) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        let outcome = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await;
        output::progress(&if outcome.is_ok() { String::new() } else { line() });
        if let Ok(value) = outcome {
            return value;
        }
    }
}
