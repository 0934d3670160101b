//! The status page's files and routes.
//!
//! Each field of its data is picked by name, so that no payload, key or header can get onto the page
//! by being added to a report.

pub mod condition;
mod inquiries;
mod overview;
pub mod text;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::Value;

use crate::monitor::Monitor;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 12] = [
    ("/page/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/page/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/page/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/page/format.js", SCRIPT, include_str!("page/format.js")),
    ("/page/inquiries.js", SCRIPT, include_str!("page/inquiries.js")),
    ("/page/main.js", SCRIPT, include_str!("page/main.js")),
    ("/page/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/page/relays.js", SCRIPT, include_str!("page/relays.js")),
    ("/page/poll.js", SCRIPT, include_str!("page/poll.js")),
    ("/page/letters.js", SCRIPT, include_str!("page/letters.js")),
    ("/page/figures.js", SCRIPT, include_str!("page/figures.js")),
];

pub type Shared = State<Arc<Monitor>>;

/// The routes of the scripts and styles, with this `front_page`.
pub fn files<S: Clone + Send + Sync + 'static>(front_page: &'static str) -> Router<S> {
    let files = FILES.into_iter().chain([("/", "text/html; charset=utf-8", front_page)]);
    files.fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    })
}

pub fn routes() -> Router<Arc<Monitor>> {
    files(include_str!("page/index.html"))
        .route("/page/overview", get(overview::overview))
        .route("/page/groups", get(inquiries::groups))
        .route("/page/letters", get(inquiries::letters))
        .route("/page/letters/{cause}/{page}", get(inquiries::letter_page))
        .route("/page/trace", get(inquiries::trace))
}

pub fn respond(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
