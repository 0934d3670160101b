//! The leader's waits. Each also handles acks, the watch task's results and the stop signal.

use std::time::{Duration, Instant};

use super::{Leader, LeaderExit};
use crate::model::{Fault, FaultKind, PendingSnapshot, Side, lock};
use crate::relay::watch::{self, CatalogState};
use crate::telemetry::{State, now_ms};

/// A broker that is this slow counts as down.
const STALL: Duration = Duration::from_secs(3);
/// The stall that ends the term. It is long because the producer retries without duplicates.
const MAX_STALL: Duration = Duration::from_secs(120);

impl Leader<'_> {
    /// Starts a flush, then waits at most one tick for an ack, a watch result or the stop signal.
    pub(super) async fn wait_for_io(&mut self) -> Result<(), LeaderExit> {
        self.sender.start_flush();
        self.wait_for_io_or(async |_| std::future::pending::<()>().await).await.map(drop)
    }

    /// Waits like `wait_for_io`, or for `input`. `input` must be cancel-safe, since it is dropped
    /// if something else happens first.
    pub(super) async fn wait_for_io_or<T>(
        &mut self,
        input: impl AsyncFnOnce(&mut crate::postgres::ChangeStream) -> T,
    ) -> Result<Option<T>, LeaderExit> {
        let listening = !self.is_winding_down;
        let mut stop = self.relay.stop.clone();
        let mut arrived = None;
        // Input comes last, since under load it is always ready and would starve the rest.
        tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop), if listening => return Err(LeaderExit::Stop),
            result = self.watch.result(), if listening => self.apply_catalog_state(result?),
            _ = self.ticker.tick() => self.check_stall()?,
            value = input(&mut self.stream) => arrived = Some(value),
            () = self.sender.producer().reports_arrived() => {}
        }
        // Checks the lease first: taking the reports would hide what was in flight during a pause.
        self.lease.admits(now_ms(), || self.sender.has_unconfirmed_events());
        self.take_reports()?;
        Ok(arrived)
    }

    /// Yields so that other tasks do not starve, then handles acks and signals.
    pub(super) async fn yield_and_poll(&mut self) -> Result<(), LeaderExit> {
        tokio::task::yield_now().await;
        self.wait_for_io_or(async |_| ()).await.map(drop)
    }

    fn take_reports(&mut self) -> Result<(), LeaderExit> {
        if self.sender.collect_reports()? {
            self.last_report = Instant::now();
            self.kafka_unreachable = None;
            if let Some(durable) = self.sender.progress.for_slot() {
                self.stream.confirm(durable);
            }
        }
        Ok(())
    }

    /// Applies back-pressure: waits until the window has room, without reading the stream.
    pub(super) async fn make_room(&mut self) -> Result<(), LeaderExit> {
        // If each row waits for a server, the rows of one read can outlast a Kafka transaction.
        if self.sender.progress.has_work() {
            self.checkpoint_if_due(false).await?;
        }
        while !self.sender.progress.has_room() {
            self.wait_for_io().await?;
            self.checkpoint_if_due(false).await?;
        }
        Ok(())
    }

    /// Waits until the broker has acknowledged every record.
    pub(super) async fn drain(&mut self) -> Result<(), LeaderExit> {
        while self.sender.unconfirmed_since().is_some() {
            self.wait_for_io().await?;
        }
        self.small_topic_bytes.clear();
        Ok(())
    }

    /// Stops publishing for `pause` because of `fault`. Checkpoints and replays continue meanwhile.
    pub(super) async fn pause(
        &mut self,
        state: State,
        fault: Fault,
        pause: Duration,
    ) -> Result<(), LeaderExit> {
        if fault.kind != FaultKind::Wait && self.relay.exit_on_blocked {
            return Err(Fault { kind: FaultKind::Block, ..fault }.into());
        }
        self.obstacle = Some((state, fault));
        self.show_state();
        let until = Instant::now() + pause;
        while Instant::now() < until {
            self.wait_for_io().await?;
            self.checkpoint_if_due(true).await?;
            self.run_periodic_tasks().await?;
        }
        Ok(())
    }

    pub(super) fn clear_obstacle(&mut self) {
        if self.obstacle.take().is_some() {
            self.show_state();
        }
    }

    fn check_stall(&mut self) -> Result<(), Fault> {
        match self.stall() {
            Some(fault)
                if self.last_report.elapsed() > MAX_STALL && self.is_stalled_for(MAX_STALL) =>
            {
                Err(fault)
            }
            _ => {
                self.show_state();
                Ok(())
            }
        }
    }

    fn is_stalled_for(&self, duration: Duration) -> bool {
        self.sender.unconfirmed_since().is_some_and(|since| since.elapsed() > duration)
    }

    fn stall(&self) -> Option<Fault> {
        let fault = || {
            self.sender
                .producer()
                .explain(Fault::wait(Side::Kafka, "Kafka is not confirming records"))
        };
        self.is_stalled_for(STALL).then(fault)
    }

    pub(super) fn show_state(&mut self) {
        let status = &self.relay.status;
        status.set_dead_letters(self.holds.open());
        let latest = |stored: PendingSnapshot| match &self.table_work.cursor {
            Some(it) if it.table == stored.table => PendingSnapshot::new(&it.table, &it.progress),
            _ => stored,
        };
        status.set_snapshots(self.checkpoint.pending_snapshots().map(latest).collect());
        status.set_gaps(self.checkpoint.unpublished.reported_gaps(now_ms()));
        self.sender.update_status();
        if self.is_winding_down {
            return;
        }
        let kafka = self.stall().or_else(|| self.kafka_unreachable.clone());
        match (&self.obstacle, kafka, &self.table_work.switch) {
            (Some((state, fault)), ..) => status.enter(*state, Some(fault)),
            (None, Some(fault), _) => status.enter(State::Waiting, Some(&fault)),
            _ if !self.has_checkpoint => {}
            (.., Some(switch)) => status.enter(State::Snapshotting, switch.reason().as_ref()),
            _ if self.checkpoint.is_snapshotting() => status.enter(State::Snapshotting, None),
            _ => status.enter(State::Streaming, None),
        }
    }

    /// Applies the catalog's current state: its gaps, exclusions and captured tables.
    pub(super) fn apply_catalog_state(
        &mut self,
        CatalogState { coverage, selection }: CatalogState,
    ) {
        let checkpoint = &mut self.checkpoint;
        let exclusions = lock(&self.exclusions).clone();
        let gaps = checkpoint.unpublished.gaps.clone();
        for gap in checkpoint.unpublished.set_open_gaps(&selection.open_gaps) {
            tracing::warn!("{}", gap.as_fault());
        }
        if !coverage.is_noted_in(checkpoint)
            || exclusions != checkpoint.exclusions
            || gaps != checkpoint.unpublished.gaps
        {
            for gap in coverage.note_in(checkpoint, &self.relay.config.postgres.publication) {
                tracing::warn!("{}", gap.as_fault());
            }
            checkpoint.exclusions = exclusions;
            self.sender.mark_dirty();
        }
        self.table_work.apply_catalog_state(selection.captured);
    }

    /// Waits until the lease is valid. Fails if another process may be the leader by now.
    pub(super) async fn confirm_leadership(&mut self) -> Result<(), LeaderExit> {
        let has_unconfirmed = || self.sender.has_unconfirmed_events();
        Ok(watch::await_lease(&mut self.lease, &self.database, self.holder, has_unconfirmed)
            .await?)
    }
}
