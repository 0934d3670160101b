//! Bugs that can be injected into a debug build, to show that the tests' checkers catch them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plant {
    /// A record counts as confirmed as soon as it is queued.
    ConfirmOnReceipt,
    /// A keepalive's position counts as safe, whatever is still unconfirmed before it.
    ConfirmKeepaliveEarly,
    /// Events commit with the checkpoint from before them, and the right one follows later.
    CheckpointOutsideTransaction,
}

impl Plant {
    /// Whether this bug is injected. Always false in a release build, which omits the buggy code.
    pub fn is(self, planted: Option<Plant>) -> bool {
        cfg!(debug_assertions) && planted == Some(self)
    }

    pub fn from_environment() -> Option<Plant> {
        if !cfg!(debug_assertions) {
            return None;
        }
        match std::env::var("POSTRIDER_PLANT").ok()?.as_str() {
            "confirm-on-receipt" => Some(Plant::ConfirmOnReceipt),
            "confirm-keepalive-early" => Some(Plant::ConfirmKeepaliveEarly),
            "checkpoint-outside-transaction" => Some(Plant::CheckpointOutsideTransaction),
            _ => None,
        }
    }
}
