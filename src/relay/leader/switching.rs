//! Switches to new stream options. Another publication or option numbers a transaction's changes
//! differently, so a leader starts with the checkpoint's options, and restarts once it is safe.

use super::{Leader, LeaderExit};
use crate::model::{Fault, Lsn, Side, StreamOptions};
use crate::postgres::xid_snapshot::{self, XidSnapshot};
use crate::relay::tables::CaptureStart;

pub struct Switch {
    wanted: StreamOptions,
    stage: Stage,
}

/// The steps before a switch. PostgreSQL cannot decode a change for a publication newer than it.
enum Stage {
    Start,
    AwaitingWriters(Vec<u32>),
    AwaitingStream(Lsn),
}

impl Switch {
    pub fn between(now: &StreamOptions, wanted: StreamOptions) -> Option<Switch> {
        // Turns messages on without waiting for a publication: any passed meanwhile are lost.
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
            Stage::AwaitingWriters(_) => "open transactions to end; pg_stat_activity shows them",
            Stage::AwaitingStream(_) => "the stream to catch up",
        };
        Some(Fault::wait(Side::Other, format!("applying the new configuration waits for {what}")))
    }
}

impl Leader<'_> {
    /// Advances the switch, and restarts the leader once it is safe. Call between transactions.
    pub(super) async fn switch_if_safe(&mut self) -> Result<(), LeaderExit> {
        let Some(Switch { wanted, stage }) = &mut self.table_work.switch else { return Ok(()) };
        if let Stage::Start = stage {
            *stage = Stage::AwaitingWriters(xid_snapshot::writers(&self.database, None).await?);
        }
        if let Stage::AwaitingWriters(writers) = stage {
            let xid_snapshot = XidSnapshot::take(&self.database).await?;
            if writers.iter().all(|xid| xid_snapshot.sees(*xid)) {
                xid_snapshot.flush_wal(&self.database).await?;
                *stage = Stage::AwaitingStream(xid_snapshot.lsn);
            }
        }
        let read = self.sender.progress.read();
        self.holds.advance_to(read);
        // A dead letter ahead of the stream is identified by its position in the current numbering.
        let has_letters_ahead = self.holds.len() > self.holds.open();
        if !matches!(stage, Stage::AwaitingStream(lsn) if read.lsn >= *lsn) || has_letters_ahead {
            return Ok(());
        }
        let wanted = wanted.clone();
        self.flush_and_checkpoint().await?;
        if wanted.tables && !self.checkpoint.source.stream_options.tables {
            self.sync_table_states(self.table_work.captured.clone(), CaptureStart::Beginning);
        }
        self.checkpoint.source.stream_options = wanted;
        self.flush_and_checkpoint().await?;
        Err(LeaderExit::Restart)
    }
}
