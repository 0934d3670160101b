//! Kafka's rules for topic names.

/// Returns why Kafka would reject the name, as a phrase that completes "the topic's name …".
pub fn topic_name_problem(name: &str) -> Option<&'static str> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if ["", ".", ".."].contains(&name) {
        Some("is empty, or only dots")
    } else if name.len() > 249 {
        Some("is longer than 249 characters")
    } else if !name.bytes().all(is_legal) {
        Some("has a character other than letters, digits, '.', '_' and '-'")
    } else {
        None
    }
}
