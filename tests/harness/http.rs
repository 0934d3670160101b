//! A small HTTP client for servers on loopback.

use std::time::Duration;

use ureq::Agent;
use ureq::http::Request;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}

/// Returns `None` if there is no response within two seconds.
pub fn get(url: &str) -> Option<Response> {
    send("GET", url, "", Duration::from_secs(2))
}

pub fn send(method: &str, url: &str, json: &str, limit: Duration) -> Option<Response> {
    let agent = Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(limit))
        .build()
        .new_agent();
    let request = Request::builder().method(method).uri(url).header("Accept", "application/json");
    let answer = match json {
        "" => agent.run(request.body(()).unwrap()),
        _ => agent.run(request.header("Content-Type", "application/json").body(json).unwrap()),
    };
    let mut answer = answer.ok()?;
    Some(Response {
        status: answer.status().as_u16(),
        body: answer.body_mut().with_config().limit(1 << 30).read_to_vec().ok()?,
    })
}
