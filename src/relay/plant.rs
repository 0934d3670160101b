//! Mistakes that can be planted in a debug build, to show that the checkers catch them.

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
    /// A release build has no plants: this is false there, and the code behind it is left out.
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
