//! Bugs that can be injected into a debug build, to show that the tests' checkers catch them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InjectedBug {
    /// A record counts as confirmed as soon as it is queued.
    ConfirmOnReceipt,
    /// A keepalive's position counts as safe, whatever is still unconfirmed before it.
    ConfirmKeepaliveEarly,
    /// Events commit with the checkpoint from before them, and the right one follows later.
    CheckpointOutsideTransaction,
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
        match std::env::var("POSTRIDER_PLANT").ok()?.as_str() {
            "confirm-on-receipt" => Some(InjectedBug::ConfirmOnReceipt),
            "confirm-keepalive-early" => Some(InjectedBug::ConfirmKeepaliveEarly),
            "checkpoint-outside-transaction" => Some(InjectedBug::CheckpointOutsideTransaction),
            _ => None,
        }
    }
}
