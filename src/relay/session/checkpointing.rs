//! Stores the checkpoint: after the dead letters, and before the position is confirmed to the slot.

use super::{Halt, Session, Start};

impl Session<'_> {
    /// Stores this term's first checkpoint. Readers then ignore older terms.
    pub(super) async fn first_checkpoint(&mut self, start: &Start) -> Result<(), Halt> {
        self.settle().await?;
        self.has_checkpoint = true;
        for key in &start.earlier_keys {
            self.sender.send_beside_checkpoint(key, None)?;
        }
        Ok(())
    }

    pub(super) async fn checkpoint_if_due(&mut self, input_idle: bool) -> Result<(), Halt> {
        if self.sender.checkpoint_is_due(input_idle) {
            Box::pin(self.send_checkpoint()).await?;
        }
        Ok(())
    }

    /// Returns once a stored checkpoint covers all that has been read and sent.
    pub(super) async fn settle(&mut self) -> Result<(), Halt> {
        while self.sender.is_committing() {
            self.await_news().await?;
        }
        if !self.sender.progress.checkpoint_covers_all() {
            self.drain().await?;
        }
        self.send_checkpoint().await?;
        self.drain().await?;
        self.close_replayed().await
    }

    async fn send_checkpoint(&mut self) -> Result<(), Halt> {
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
