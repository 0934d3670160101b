//! Publishes the events that are written as logical messages.

use super::publishing::{Content, Item};
use super::{Leader, LeaderExit};
use crate::config::Config;
use crate::model::{BadEvent, BadKind};
use crate::plan::{Captured, Layout, Message, Origin};
use crate::relay::rejected_records::ItemId;

/// Returns a layout for each outbox that takes logical messages.
pub(super) fn layouts(config: &Config) -> Vec<Layout> {
    let outboxes = config.outboxes.iter().enumerate();
    let of_messages = outboxes.filter(|(_, outbox)| outbox.message_prefix.is_some());
    of_messages.map(|(index, outbox)| Layout::for_messages(index, outbox)).collect()
}

impl Leader<'_> {
    /// Publishes a transactional message. Call only if the checkpoint does not cover it.
    pub(super) async fn message(
        &mut self,
        layouts: &[Layout],
        prefix: &[u8],
        content: &[u8],
        origin: Origin<'_>,
    ) -> Result<(), LeaderExit> {
        let (outboxes, prefix) = (&self.relay.config.outboxes, String::from_utf8_lossy(prefix));
        let Some(layout) =
            layouts.iter().find(|it| outboxes[it.outbox].matches_message_prefix(&prefix))
        else {
            return Ok(());
        };
        let message = Message::read(layout, content);
        let Captured { event, bad_event } = self.capture_message(layout, &message, origin);
        let (commit_time_ms, item_id) = (origin.commit_time_ms, ItemId::Change(origin.position));
        // A dead letter stores the message itself, and needs no row.
        let content = Content::Row { layout, row: &[] };
        self.deliver(&Item { event, bad_event, content, commit_time_ms, item_id }).await
    }

    /// Converts a message to an event. Any role may write a message, so one that targets a captured
    /// table's topic or the notice topic is a bad event.
    pub(super) fn capture_message<'m>(
        &self,
        layout: &'m Layout,
        message: &'m Message<'_>,
        origin: Origin<'_>,
    ) -> Captured<'m> {
        let mut captured = layout.capture_message(message, origin);
        let (config, topic) = (&self.relay.config, &*captured.event.topic);
        let is_of_table = config.tables.as_ref().is_some_and(|tables| {
            self.table_work.captured.iter().any(|table| tables.is_topic_of(&table.name, topic))
        });
        if is_of_table || config.bad_events.topic.as_deref() == Some(topic) {
            let use_of_it = if is_of_table { "a table's changes" } else { "dead letters' notices" };
            let reason = format!("topic {topic} is kept for {use_of_it}");
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidTopic, reason));
            // A dead letter for that topic would hold back the table's changes.
            captured.event.topic = "".into();
        }
        captured
    }
}
