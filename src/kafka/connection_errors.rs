//! Records librdkafka's connection errors. A failed request reports only a timeout, and these
//! errors give the cause.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::token_refresher::TokenRefresher;
use crate::model::{Fault, lock};

pub const GRANT_ACLS: &str = "grant the ACLs that `postrider setup --print` lists";

/// librdkafka repeats an error every 30 s while its cause lasts.
const ERROR_EXPIRY: Duration = Duration::from_secs(45);

const LOGIN_FIX: &str = "check sasl.mechanism and the login in kafka.properties";
const PROTOCOL_FIX: &str = "if the brokers are up, check that security.protocol is their listener's, \
                            and ssl.certificate.location if that asks for a client certificate";

/// Phrases in librdkafka's TLS and SASL errors, each with its fix. The first match wins.
const KNOWN_ERRORS: [(&str, &str); 9] = [
    (
        "certificate verify failed",
        "point ssl.ca.location at the CA that signed the brokers' certificates, and use host \
         names that they list",
    ),
    ("SSL alert number", "set ssl.certificate.location to a certificate that the brokers trust"),
    ("SASL authentication error", LOGIN_FIX),
    ("SASL mechanism", LOGIN_FIX),
    ("SSL handshake failed", PROTOCOL_FIX),
    ("security.protocol", PROTOCOL_FIX),
    ("in state SSL_HANDSHAKE", PROTOCOL_FIX),
    ("in state APIVERSION_QUERY", PROTOCOL_FIX),
    // A SASL listener closes the connection on the first unauthenticated request.
    ("SSL connection closed by peer", PROTOCOL_FIX),
];

struct ConnectionError {
    text: String,
    /// The index of its match in `KNOWN_ERRORS`, or that array's length if nothing matches.
    rank: usize,
    at: Instant,
}

/// A client context that keeps the most specific recent error. It receives errors only while the
/// client is polled.
pub struct ConnectionErrors {
    most_specific: Mutex<Option<ConnectionError>>,
    refresher: Option<Arc<TokenRefresher>>,
}

impl ConnectionErrors {
    pub(super) fn new(refresher: Option<Arc<TokenRefresher>>) -> Self {
        ConnectionErrors { most_specific: Mutex::default(), refresher }
    }

    /// Adds the cause to `fault`, such as a rejected login or a dead broker, and the fix if known.
    pub fn explain(&self, fault: Fault) -> Fault {
        if let Some(token_error) =
            self.refresher.as_ref().and_then(|refresher| refresher.token_error())
        {
            return Fault {
                fix: token_error.fix,
                ..fault.why(format!("There is no token: {}", token_error.what))
            };
        }
        // A lasting error may be kept from its repetition by a more specific one, until that expires.
        let kept = lock(&self.most_specific);
        let Some(last_error) = kept.as_ref().filter(|it| it.at.elapsed() < 2 * ERROR_EXPIRY) else {
            return fault;
        };
        let fault = fault.why(format!("The last error was: {}", last_error.text));
        match KNOWN_ERRORS.get(last_error.rank) {
            Some((_, LOGIN_FIX)) => fault
                .fix(self.refresher.as_ref().and_then(|it| it.refusal_fix()).unwrap_or(LOGIN_FIX)),
            Some((_, fix)) => fault.fix(*fix),
            None => fault,
        }
    }

    pub(super) fn forget(&self) {
        lock(&self.most_specific).take();
    }

    /// Keeps the error unless a more specific one is recent. A host may have a second address where
    /// nothing listens, and that error must not hide a TLS or SASL error.
    fn record_error(&self, text: &str) {
        // An interrupted login is not a rejected one.
        let fits = |words: &str| text.contains(words) && !text.contains("Request failed");
        let rank = KNOWN_ERRORS.iter().take_while(|(words, _)| !fits(words)).count();
        let mut kept = lock(&self.most_specific);
        if kept.as_ref().is_none_or(|it| rank <= it.rank || it.at.elapsed() > ERROR_EXPIRY) {
            *kept = Some(ConnectionError { text: text.to_owned(), rank, at: Instant::now() });
        }
    }
}

/// Whether a log line reports a failed connection. Debug lines report deliberate closes.
pub fn is_connection_failure(level: RDKafkaLogLevel, facility: &str) -> bool {
    facility == "FAIL" && !matches!(level, RDKafkaLogLevel::Debug)
}

impl ClientContext for ConnectionErrors {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
        // A disconnect over the wrong protocol produces only a log line, not an error.
        if is_connection_failure(level, facility) {
            self.record_error(message.split_once("]: ").map_or(message, |(_thread, text)| text));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        match (error.rdkafka_error_code(), &self.refresher) {
            // Group errors do not matter: librdkafka requires a group id, but no client joins.
            (Some(AllBrokersDown | GroupAuthorizationFailed | PartitionEOF), _) => return,
            (Some(Authentication), Some(refresher)) => refresher.note_refusal(),
            _ => {}
        }
        self.record_error(reason);
    }
}

impl ConsumerContext for ConnectionErrors {}
