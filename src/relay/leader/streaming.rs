//! Reads the replication stream.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::dispatch::Context;
use super::{Leader, LeaderExit};
use crate::model::{Fault, Side};
use crate::postgres::{StreamError, pgoutput, slot};
use crate::relay::pace::Pace;

/// The longest that a pause between reads blocks the other tasks on this thread.
const MAX_SLEEP: Duration = Duration::from_millis(5);

impl Leader<'_> {
    pub(super) async fn stream(&mut self) -> Result<Infallible, LeaderExit> {
        let mut context = Context::new(&self.relay.config, self.checkpoint.lineage.clone());
        let mut pace = Pace::default();
        loop {
            while let Some(frame) = self.stream.next_frame().map_err(exit_for)? {
                let message = pgoutput::parse(&frame).map_err(|malformed| {
                    Fault::block(format!("PostgreSQL sent {malformed}"))
                        .fix("report this, with the versions of PostgreSQL and Postrider")
                })?;
                context.source_info.lsn = pgoutput::record_lsn(&frame).unwrap_or_default();
                self.handle(message, &mut context).await?;
                if let Some(sent_at_us) = pgoutput::sent_at_us(&frame) {
                    pace.note(sent_at_us, self.transaction_time_ms);
                }
            }
            self.await_input(&mut pace).await?;
        }
    }

    async fn await_input(&mut self, pace: &mut Pace) -> Result<(), LeaderExit> {
        let is_behind = pace.is_behind();
        if !is_behind {
            self.sender.start_flush();
        }
        let pause = if self.stream.is_drained() {
            pace.pause(self.sender.age())
        } else {
            Some(Duration::ZERO)
        };
        if let Some(pause) = pause {
            self.checkpoint_if_due(!is_behind && self.stream.is_drained()).await?;
            for pause in [&pause].into_iter().chain(pace.retry_pauses()) {
                self.sleep_between_reads(*pause).await?;
                if self.stream.try_read()? {
                    return Ok(());
                }
            }
        }
        self.await_first_byte().await
    }

    /// Pauses by blocking the thread, since every packet would wake a waiting async runtime.
    async fn sleep_between_reads(&mut self, mut pause: Duration) -> Result<(), LeaderExit> {
        loop {
            let sleep_time = pause.min(MAX_SLEEP);
            if !sleep_time.is_zero() {
                std::thread::sleep(sleep_time);
            }
            self.yield_and_poll().await?;
            pause -= sleep_time;
            if pause.is_zero() {
                return Ok(());
            }
        }
    }

    async fn await_first_byte(&mut self) -> Result<(), LeaderExit> {
        let mut silent_since = None;
        loop {
            self.checkpoint_if_due(true).await?;
            self.run_periodic_tasks_between_transactions().await?;
            self.work_on_tables_if_due().await?;
            if self.table_work.is_due(self.sender.progress.read()) {
                self.yield_and_poll().await?;
                return Ok(self.stream.try_read().map(drop)?);
            }
            self.sender.start_flush();
            if let Some(filled) = self.wait_for_io_or(async |stream| stream.fill().await).await? {
                return Ok(filled?);
            }
            let silence = silent_since.get_or_insert_with(Instant::now).elapsed();
            if silence > self.relay.config.postgres.timeout {
                // This process may have been the one that was paused, so read the socket once more.
                tokio::time::sleep(Duration::from_millis(10)).await;
                if self.stream.try_read()? {
                    return Ok(());
                }
                if !slot::sender_is_busy(&self.database, self.holder).await? {
                    return Err(Fault::wait(
                        Side::Postgres,
                        "the replication connection to PostgreSQL has gone silent",
                    )
                    .into());
                }
                silent_since = None;
            }
        }
    }
}

fn exit_for(error: StreamError) -> LeaderExit {
    match error {
        StreamError::Unreadable(reason) => LeaderExit::Unreadable(reason),
        StreamError::Fault(fault) => LeaderExit::Fault(fault),
    }
}
