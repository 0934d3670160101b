//! The results of a chaos run.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::letters::ClosedLetters;
use super::rig::Takeover;
use super::table_report::TableReport;
use crate::harness::CheckResult;

pub struct Report {
    pub command: String,
    pub elapsed: Duration,
    pub faults: BTreeMap<&'static str, usize>,
    /// The check of the outbox rows.
    pub outbox_rows: CheckResult,
    pub messages: CheckResult,
    pub tables: TableReport,
    pub letters: ClosedLetters,
    pub slot_samples: usize,
    /// The longest wait for a new event after a round's faults had ended.
    pub slowest_recovery: Duration,
    /// The times from the fault until the former standby delivered a new event.
    pub takeovers: BTreeMap<Takeover, Vec<Duration>>,
    pub blocks: Vec<String>,
    pub peak_memory_bytes: u64,
    pub memory_limit_bytes: Option<u64>,
}

impl Report {
    pub fn passed(&self) -> bool {
        self.outbox_rows.expected > 0
            && self.outbox_rows.is_clean()
            && self.messages.expected > 0
            && self.messages.is_clean()
            && self.tables.passed()
            && self.slot_samples > 0
            && self.blocks.is_empty()
            && self.memory_limit_bytes.is_none_or(|limit| self.peak_memory_bytes <= limit)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.command)?;
        let faults: usize = self.faults.values().sum();
        writeln!(out, "{faults} faults in {} s", self.elapsed.as_secs())?;
        for (name, count) in &self.faults {
            writeln!(out, "  {count:>4}  {name}")?;
        }
        writeln!(out, "outbox rows: {:?}", self.outbox_rows)?;
        let ClosedLetters { fixed, discarded } = &self.letters;
        writeln!(out, "bad events: {} fixed, {} discarded", fixed.len(), discarded.len())?;
        writeln!(out, "slot compared with Kafka: {} times", self.slot_samples)?;
        writeln!(out, "logical messages: {:?}", self.messages)?;
        writeln!(out, "{}", self.tables)?;
        writeln!(out, "slowest recovery: {:.1} s", self.slowest_recovery.as_secs_f64())?;
        for (after, times) in &self.takeovers {
            let mut seconds: Vec<_> = times.iter().map(Duration::as_secs_f64).collect();
            seconds.sort_by(f64::total_cmp);
            let (count, name) = (seconds.len(), after.name());
            let (median, slowest) = (seconds[count / 2], seconds[count - 1]);
            writeln!(
                out,
                "takeover after {name}: median {median:.1} s, slowest {slowest:.1} s of {count}"
            )?;
        }
        writeln!(out, "blocked: {} times", self.blocks.len())?;
        for line in self.blocks.iter().take(5) {
            writeln!(out, "  {line}")?;
        }
        write!(out, "peak memory of a relay: {} MB", self.peak_memory_bytes / 1_000_000)?;
        if let Some(limit) = self.memory_limit_bytes {
            write!(out, " (limit {} MB)", limit / 1_000_000)?;
        }
        write!(out, "\n{}", if self.passed() { "PASSED" } else { "FAILED" })
    }
}
