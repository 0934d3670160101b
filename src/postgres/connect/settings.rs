//! The settings that a session must have, and the check that it has them.
//!
//! They are sent in the startup parameter `options`, because some proxies forward no other. `SET`
//! is not used, because behind a pooler it would change a shared session.

use postgres_protocol::escape::escape_literal;

use super::error::ConnectError;

/// The text form of a value depends on these, and a database or a role may have its own defaults.
/// Each is spelt as `pg_settings` shows it.
const PINNED: [(&str, &str); 9] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("IntervalStyle", "iso_8601"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "0"),
    // Reading a table's existing rows pauses for as long as Kafka is stalled.
    ("idle_in_transaction_session_timeout", "0"),
];

/// No pooler sets this itself, so its source in `pg_settings` shows whether `options` arrived.
const MARKER: &str = "bytea_output";

pub struct SessionSettings<'a>(Vec<(&'a str, &'a str)>);

impl<'a> SessionSettings<'a> {
    /// Returns the pinned settings, overridden by `more`. Each value must be one word, in the
    /// setting's base unit.
    pub fn pinned_and(more: &'a [(&'a str, String)]) -> Self {
        let mut settings = PINNED.to_vec();
        settings.retain(|(name, _)| more.iter().all(|(other, _)| other != name));
        settings.extend(more.iter().map(|(name, value)| (*name, value.as_str())));
        SessionSettings(settings)
    }

    /// Builds the `options` parameter. The last duplicate wins, so the user's `own` go first.
    pub fn options(&self, own: &str) -> String {
        let mut options = own.to_owned();
        options.extend(self.0.iter().map(|(name, value)| format!(" -c {name}={value}")));
        options
    }

    /// Returns the query whose rows [`verify`](Self::verify) checks.
    pub fn query(&self) -> String {
        let names: Vec<_> = self.0.iter().map(|(name, _)| escape_literal(name)).collect();
        format!(
            "SELECT name, setting, source FROM pg_catalog.pg_settings WHERE name IN ({})",
            names.join(", ")
        )
    }

    /// Checks the session's settings. A missing row counts as wrong. So does a correct value from
    /// the server's configuration, because a reload could change it.
    pub fn verify(&self, rows: &[Vec<String>]) -> Result<(), ConnectError> {
        let found = |wanted: &str| {
            rows.iter().find_map(|row| match &row[..] {
                [name, setting, source] if name == wanted => Some((&**setting, &**source)),
                _ => None,
            })
        };
        if found(MARKER).is_none_or(|(_, source)| source != "client") {
            return Err(ConnectError::Pooler(
                "it drops the settings that a session starts with".into(),
            ));
        }
        let holds = |name, value| {
            found(name).is_some_and(|(setting, source)| {
                // DateStyle shows its order of fields after a comma. ISO output ignores that.
                setting.split(',').next() == Some(value) && matches!(source, "client" | "session")
            })
        };
        let wrong = self.0.iter().filter(|(name, value)| !holds(name, value));
        let wrong: Vec<_> = wrong.map(|(name, _)| *name).collect();
        if wrong.is_empty() { Ok(()) } else { Err(ConnectError::Settings(wrong.join(", "))) }
    }
}
