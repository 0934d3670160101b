//! Publishing the events that are written as logical messages.

use super::{Halt, Session};
use crate::capture::Origin;

impl Session<'_> {
    /// For a transactional message that the checkpoint does not cover.
    pub(super) async fn message(
        &mut self,
        _prefix: &[u8],
        _content: &[u8],
        _origin: Origin<'_>,
    ) -> Result<(), Halt> {
        Ok(())
    }
}
