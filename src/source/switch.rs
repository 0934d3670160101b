//! Switches to new stream options. Another publication or option numbers a transaction's changes
//! differently, so a leader starts with the checkpoint's options, and restarts once it is safe.

use std::time::{Duration, Instant};

use super::context::{Context, Downstream};
use super::table_states::{CaptureStart, table_update};
use crate::item::{Need, Next, Request, StateChange};
use crate::model::{Fault, Lsn, Side, StreamOptions};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Switch {
    wanted: StreamOptions,
    stage: Stage,
}

/// The steps of a switch. PostgreSQL cannot decode a change with a publication that was created
/// after that change.
enum Stage {
    Start,
    AwaitingWriters { writers: Vec<u32>, next_poll: Instant },
    AwaitingStream(Lsn),
    ChangingOptions,
    Restarting,
}

impl Switch {
    pub fn between(now: &StreamOptions, wanted: StreamOptions) -> Option<Switch> {
        // Logical messages are turned on first, without waiting for a new publication. Those that
        // the stream passes while they are off are lost.
        let wanted = match wanted.messages && !now.messages {
            true => StreamOptions { messages: true, ..now.clone() },
            false => wanted,
        };
        let is_joined = wanted.publications.iter().any(|name| !now.publications.contains(name));
        let stage = if is_joined { Stage::Start } else { Stage::AwaitingStream(Lsn(0)) };
        (*now != wanted).then_some(Switch { wanted, stage })
    }

    pub fn reason(&self) -> Option<Fault> {
        let what = match self.stage {
            Stage::Start => return None,
            Stage::AwaitingWriters { .. } => {
                "open transactions to end; pg_stat_activity shows them"
            }
            _ => "the stream to catch up",
        };
        Some(Fault::wait(Side::Other, format!("applying the new configuration waits for {what}")))
    }

    /// Whether there is a step to take, given that the stream is between two transactions at `read`.
    pub fn is_due(&self, read: Lsn, Downstream { holds, now, .. }: &Downstream<'_>) -> bool {
        match self.stage {
            Stage::AwaitingWriters { next_poll, .. } => now.instant >= next_poll,
            // A dead letter ahead of the stream has its position in the current numbering.
            Stage::AwaitingStream(lsn) => read >= lsn && holds.len() == holds.open(),
            Stage::Start | Stage::ChangingOptions | Stage::Restarting => true,
        }
    }

    pub fn next(&mut self, context: &Context<'_>, downstream: &Downstream<'_>) -> Next<'static> {
        let Downstream { checkpoint, is_checkpointed, now, .. } = *downstream;
        let joins_tables = self.wanted.tables && !checkpoint.source.stream_options.tables;
        match (&self.stage, context.config.tables.as_ref().filter(|_| joins_tables)) {
            (Stage::Start, _) => Next::Wait(Request::Writers(None).into()),
            (Stage::AwaitingWriters { writers, .. }, _) => {
                Next::Wait(Request::Writers(Some(writers.clone())).into())
            }
            (Stage::AwaitingStream(_) | Stage::Restarting, _) if !is_checkpointed => {
                Next::Wait(Need::Checkpoint)
            }
            (Stage::AwaitingStream(_), Some(tables)) => {
                self.stage = Stage::ChangingOptions;
                let start = CaptureStart::Beginning;
                let update = table_update(
                    checkpoint,
                    (&context.selection, None),
                    tables,
                    start,
                    now.unix_ms(),
                );
                StateChange::Tables(Box::new(update)).into()
            }
            (Stage::AwaitingStream(_) | Stage::ChangingOptions, _) => {
                self.stage = Stage::Restarting;
                StateChange::StreamOptions(self.wanted.clone()).into()
            }
            (Stage::Restarting, _) => Next::Wait(Need::Restart),
        }
    }

    pub fn note_writers(&mut self, writers: Vec<u32>, ended_before: Option<Lsn>, now: Instant) {
        let awaiting = Stage::AwaitingWriters { writers, next_poll: now + POLL_INTERVAL };
        self.stage = ended_before.map_or(awaiting, Stage::AwaitingStream);
    }
}
