//! Sends requests to the registry, and classifies their failures.
//!
//! `schema_registry_converter` supplies the API's types, the subject names and the framing, but not
//! the requests. Its errors drop the HTTP status, so that a 500, a 401 and a proxy's 404 all look
//! as final as an incompatible schema. It also escapes only `/` in a subject.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use schema_registry_converter::schema_registry_common::RawError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{self, RegistryLogin};
use crate::https::{self, Https, Response, TransportError, excerpt};
use crate::model::{Fault, Side, lock, printable};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// Confluent's code for a change to a registry or a subject that is in read-only or import mode.
const NOT_PERMITTED: u32 = 42205;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const CHECK_RIGHTS: &str =
    "check the registry's login, and that it may read and write these subjects";
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegistryError {
    /// The registry gave no decision on the schema. Retry later.
    Unavailable(Fault),
    /// The registry will not take the schema, or holds one that cannot be used.
    Refused(String),
}

impl From<Fault> for RegistryError {
    fn from(fault: Fault) -> Self {
        RegistryError::Unavailable(fault)
    }
}

impl From<RegistryError> for Fault {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Unavailable(fault) => fault,
            RegistryError::Refused(reason) => Fault::failed(reason),
        }
    }
}

/// A subject as one segment of a path.
pub fn segment(subject: &str) -> String {
    utf8_percent_encode(subject, SEGMENT).to_string()
}

pub struct Http {
    https: Arc<Https>,
    url: String,
    login: Option<RegistryLogin>,
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    requests: u32,
    is_failing: bool,
    /// Until when the registry wants no request, and its answer that said so.
    pause: Option<(Instant, RegistryError)>,
}

impl Http {
    pub fn new(settings: &config::Registry) -> Http {
        // The client is built on a thread: loading the system's certificates would delay startup.
        let https = Arc::new(Https::new(&settings.tls));
        let ahead = https.clone();
        std::thread::spawn(move || drop(ahead.client()));
        Http {
            https,
            url: settings.url.clone(),
            login: settings.login.clone(),
            traffic: Mutex::default(),
        }
    }

    /// The number of requests so far. It wraps around.
    pub fn requests(&self) -> u32 {
        lock(&self.traffic).requests
    }

    /// Whether the last request got no decision.
    pub fn is_failing(&self) -> bool {
        lock(&self.traffic).is_failing
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, RegistryError> {
        self.call(Method::GET, path, None).await
    }

    /// Sends one request. `None` if the registry itself, and not a proxy, answers "not found".
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Option<T>, RegistryError> {
        {
            let mut traffic = lock(&self.traffic);
            if let Some((_, error)) =
                traffic.pause.as_ref().filter(|(until, _)| Instant::now() < *until)
            {
                return Err(error.clone());
            }
            traffic.requests = traffic.requests.wrapping_add(1);
        }
        let (outcome, retry_after) = match self.send(method, path, body).await {
            Ok((response, secrets)) => (self.interpret(&response, &secrets), response.retry_after),
            Err(fault) => (Err(fault.into()), None),
        };
        let mut traffic = lock(&self.traffic);
        traffic.is_failing = matches!(outcome, Err(RegistryError::Unavailable(_)));
        if let (Err(error @ RegistryError::Unavailable(_)), Some(pause)) = (&outcome, retry_after) {
            traffic.pause = Some((Instant::now() + pause.min(MAX_RETRY_AFTER), error.clone()));
        }
        outcome
    }

    /// Also returns what to redact from the response.
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(Response, Vec<String>), Fault> {
        let client = self.https.client().map_err(|fault| fault.about(Side::Registry))?;
        let mut request = client.request(method, format!("{}{path}", self.url));
        request = request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        let (mut request, secrets) = match &self.login {
            Some(RegistryLogin::Basic { username, password }) => {
                let password = password.reveal()?;
                let secrets = https::basic_secrets(username, &password);
                (request.basic_auth(username, Some(password)), secrets)
            }
            Some(RegistryLogin::Bearer(token)) => {
                let token = token.reveal()?;
                (request.bearer_auth(&token), vec![token])
            }
            None => (request, Vec::new()),
        };
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, MEDIA_TYPE).body(body.to_string());
        }
        Ok((https::exchange(request).await.map_err(|error| self.unreachable(error))?, secrets))
    }

    fn interpret<T: DeserializeOwned>(
        &self,
        Response { status, body: response, .. }: &Response,
        secrets: &[String],
    ) -> Result<Option<T>, RegistryError> {
        if status.is_success() {
            let parsed = serde_json::from_slice(response);
            return parsed
                .map(Some)
                .map_err(|_| self.unexpected_response("something unexpected").into());
        }
        let answered = format!("the schema registry at {} answers {status}", self.url);
        let fault = match (status.as_u16(), serde_json::from_slice::<RawError>(response)) {
            // A path that the registry does not serve has the code 404, or none.
            (404, Ok(error)) if error.error_code / 100 == 404 => return Ok(None),
            (422, Ok(error)) if error.error_code == NOT_PERMITTED => Fault::wait(Side::Registry, answered)
                .why(excerpt(&error.message, secrets))
                .fix("set the registry's or the subject's mode back to READWRITE, or register the schema before the next read-only period"),
            (409 | 422, Ok(error)) => {
                return Err(RegistryError::Refused(excerpt(&error.message, secrets)));
            }
            (401 | 403, _) => Fault::wait(Side::Registry, answered).fix(CHECK_RIGHTS),
            (408 | 429 | 500.., Ok(error)) => {
                Fault::wait(Side::Registry, answered).why(excerpt(&error.message, secrets))
            }
            (408 | 429 | 500.., Err(_)) => Fault::wait(Side::Registry, answered),
            _ => self.unexpected_response(&status.to_string()),
        };
        Err(fault.into())
    }

    /// The fault for a "not found" where nothing can be missing. Karapace answers so to a login
    /// without the right.
    pub fn denied(&self, doing: &str) -> Fault {
        let what = format!(
            "the schema registry at {} answers \"not found\" when asked to {doing}",
            self.url
        );
        Fault::wait(Side::Registry, printable(&what)).fix(CHECK_RIGHTS)
    }

    /// The fault for an answer that no registry would give.
    pub fn unexpected_response(&self, response: &str) -> Fault {
        Fault::wait(
            Side::Registry,
            format!("{} answers {response}, which is not a registry's answer", self.url),
        )
        .fix("check registry.url, with its scheme and path, and any proxy on the way")
    }

    /// The fault for a "not found" that another of the registry's answers contradicts.
    pub fn incomplete(&self, what: &str) -> Fault {
        let url = &self.url;
        Fault::wait(
            Side::Registry,
            printable(&format!("the schema registry at {url} has {what}, but does not give it")),
        )
        .why("Without it the relay cannot tell which schema is safe to use.")
        .fix("check that the login may read the subject, and that the registry's nodes are in sync")
    }

    /// The fault for a version that the registry lists but does not return.
    pub fn missing_version(&self, subject: &str, version: u32) -> Fault {
        self.incomplete(&format!("version {version} of subject {subject}"))
    }

    fn unreachable(&self, error: TransportError) -> Fault {
        let (cause, fix) = match error {
            TransportError::Unreachable(cause) => (cause, "start it, or correct registry.url"),
            TransportError::Tls(cause) => (
                format!("TLS failed: {cause}"),
                "point registry.tls.ca at the CA that signed its certificate, use a host name that \
                 the certificate lists, and set registry.tls.certificate if it asks for one",
            ),
        };
        Fault::wait(
            Side::Registry,
            format!("cannot reach the schema registry at {}: {cause}", self.url),
        )
        .fix(fix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FaultKind;

    fn interpret(status: u16, response: &str) -> Result<Option<Vec<u32>>, RegistryError> {
        let http = Http {
            https: Arc::new(Https::new(&config::Tls::default())),
            url: "http://registry".into(),
            login: None,
            traffic: Mutex::default(),
        };
        let status = status.try_into().unwrap();
        http.interpret(&Response { status, retry_after: None, body: response.into() }, &[])
    }

    #[test]
    fn only_the_registrys_own_errors_are_final() {
        let coded = |code: u32| format!(r#"{{"error_code":{code},"message":"words"}}"#);
        assert_eq!(interpret(404, &coded(40403)), Ok(None));
        for (status, code) in [(409, 0), (409, 40901), (422, 42201)] {
            assert_eq!(
                interpret(status, &coded(code)),
                Err(RegistryError::Refused("words".into()))
            );
        }
        let pages = [200, 301, 400, 404, 409, 422, 502].map(|status| (status, "<html>".to_owned()));
        let codes =
            [200, 401, 403, 404, 408, 429, 500].map(|status| (status, coded(status.into())));
        for (status, response) in pages.into_iter().chain(codes) {
            let fault = Fault::from(interpret(status, &response).unwrap_err());
            assert_eq!(fault.kind, FaultKind::Wait, "{status} {response}");
        }
    }

    #[test]
    fn subject_stays_one_segment() {
        assert_eq!(segment("a/b#c?d%e f-g.h"), "a%2Fb%23c%3Fd%25e%20f-g.h");
    }
}
