//! An operator's order to stop publishing.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{Fault, Side};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pause {
    #[serde(serialize_with = "as_text")]
    pub since: Timestamp,
    /// The PostgreSQL role that asked for it.
    pub by: String,
    pub reason: Option<String>,
}

impl Pause {
    pub fn as_fault(&self) -> Fault {
        let reason = self.reason.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
        Fault::wait(
            Side::Other,
            format!("role {} paused the relay at {:.0}{reason}", self.by, self.since),
        )
        .fix("run `postrider resume`")
    }
}

fn as_text<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}
