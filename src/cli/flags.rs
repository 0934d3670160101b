//! Flags that several commands take.

use crate::model::topic_name_problem;

#[derive(clap::Args)]
pub struct ConfirmArgs {
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct EventFilter {
    /// Events whose own topic is this one
    #[arg(long)]
    pub topic: Option<String>,
    /// Events with this key
    #[arg(long)]
    pub key: Option<String>,
    /// Events of this type
    #[arg(long = "type", value_name = "TYPE")]
    pub event_type: Option<String>,
}

pub fn topic_name(text: &str) -> Result<String, String> {
    topic_name_problem(text)
        .map_or(Ok(text.to_owned()), |flaw| Err(format!("the topic's name {flaw}")))
}
