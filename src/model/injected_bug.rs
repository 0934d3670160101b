//! Bugs that can be injected into a debug build, to show that the tests' checkers catch them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum InjectedBug {
    /// A record counts as confirmed as soon as it is queued.
    ConfirmOnReceipt,
    /// A keepalive's position counts as safe, whatever is still unconfirmed before it.
    ConfirmKeepaliveEarly,
    /// Events commit with the checkpoint from before them, and the right one follows later.
    CheckpointOutsideTransaction,
    /// A snapshot's cursor or a replay enters the checkpoint before its records are confirmed.
    StateBeforeRecords,
    /// A replayed dead letter is closed before a checkpoint names it.
    CloseBeforeCheckpoint,
    /// A replay continues with a key's later dead letters after one has failed.
    ReplayPastFailure,
    /// A chunk's row is published after a newer change to its key.
    StaleSnapshotRow,
    /// A chunk is published before the stream has passed the changes that it contains.
    ChunkBeforeStream,
}

impl InjectedBug {
    /// Whether this bug is injected. Always false in a release build, which omits the buggy code.
    pub fn is(self, injected: Option<InjectedBug>) -> bool {
        cfg!(debug_assertions) && injected == Some(self)
    }

    pub fn from_environment() -> Option<InjectedBug> {
        if !cfg!(debug_assertions) {
            return None;
        }
        std::env::var("POSTRIDER_PLANT").ok()?.parse().ok()
    }
}
