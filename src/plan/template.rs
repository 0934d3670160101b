//! Matches topics against an outbox's topic template, without a row.

use crate::config::{Outbox, TopicPart};

/// The template's only topic, or `None` if the template contains a column.
pub fn only_topic(template: &[TopicPart]) -> Option<String> {
    let texts = template.iter().map(|part| match part {
        TopicPart::Text(text) => Some(text.as_str()),
        TopicPart::Column(_) => None,
    });
    texts.collect()
}

/// Whether some row could be sent to `topic`.
pub fn fits(template: &[TopicPart], topic: &str) -> bool {
    // Every offset in `topic` at which the parts so far can end.
    let mut ends = vec![0];
    for part in template {
        ends = match (part, ends.first()) {
            (_, None) => return false,
            (TopicPart::Column(_), Some(&first)) => (first..=topic.len()).collect(),
            (TopicPart::Text(text), _) => ends
                .into_iter()
                .filter(|&end| topic.as_bytes()[end..].starts_with(text.as_bytes()))
                .map(|end| end + text.len())
                .collect(),
        };
    }
    ends.contains(&topic.len())
}

/// Applies the outbox's topic rewrite to a topic that was filled in from its template.
pub fn rewritten(outbox: &Outbox, topic: &str) -> String {
    let Some(rewrite) = &outbox.topic_rewrite else { return topic.into() };
    let bytes = |part: Option<&TopicPart>| match part {
        Some(TopicPart::Text(text)) => text.len(),
        _ => 0,
    };
    let (start, rest) = topic.split_at(bytes(outbox.topic.first()));
    let (value, end) = rest.split_at(rest.len() - bytes(outbox.topic.last()));
    format!("{start}{}{end}", rewrite.apply(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn column_matches_any_text_and_the_rest_matches_literally() {
        let text = |text: &str| TopicPart::Text(text.into());
        let template = [text("shop."), TopicPart::Column("kind".into()), text(".v1")];
        for (topic, expected) in
            [("shop.a.v1", true), ("shop.a.v1.v1", true), ("shop.a.v12", false), ("shop.v1", false)]
        {
            assert_eq!(fits(&template, topic), expected, "{topic}");
        }
        assert_eq!(only_topic(&template), None);
        assert_eq!(only_topic(&[text("orders")]).as_deref(), Some("orders"));
    }
}
