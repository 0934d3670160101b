//! Stores the checkpoint: after the dead letters, and before the position is confirmed to the slot.

use super::{Leader, LeaderExit, Start};

impl Leader<'_> {
    /// Stores this term's first checkpoint. Readers then ignore older terms.
    pub(super) async fn first_checkpoint(&mut self, start: &Start) -> Result<(), LeaderExit> {
        self.flush_and_checkpoint().await?;
        self.has_checkpoint = true;
        for key in &start.earlier_keys {
            self.sender.send_to_checkpoint_topic(key, None)?;
        }
        Ok(())
    }

    pub(super) async fn checkpoint_if_due(&mut self, input_idle: bool) -> Result<(), LeaderExit> {
        if self.sender.checkpoint_is_due(input_idle) {
            Box::pin(self.send_checkpoint()).await?;
        }
        Ok(())
    }

    /// Returns once a stored checkpoint covers all that has been read and sent.
    pub(super) async fn flush_and_checkpoint(&mut self) -> Result<(), LeaderExit> {
        while self.sender.is_committing() {
            self.wait_for_io().await?;
        }
        if !self.sender.progress.checkpoint_covers_all() {
            self.drain().await?;
        }
        self.send_checkpoint().await?;
        self.drain().await?;
        self.close_replayed().await
    }

    async fn send_checkpoint(&mut self) -> Result<(), LeaderExit> {
        self.confirm_leadership().await?;
        if let Some(store) = &mut self.letters {
            store.flush().await?;
            self.checkpoint.letter_writes = store.writes();
        }
        if self.sender.progress.checkpoint_covers_all() {
            self.store_cursor();
            self.checkpoint.replayed_letters =
                self.replayed.iter().map(|(number, _)| *number).collect();
        }
        Ok(self.sender.send_checkpoint(&mut self.checkpoint)?)
    }
}
