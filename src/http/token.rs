//! Checks `http.token`. A browser asks for it as a password, and a program may send it as a bearer token.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::page::Shared;
use crate::config::Config;

pub async fn require(State(monitor): Shared, request: Request, next: Next) -> Response {
    if admits(&monitor.config, request.headers()) { next.run(request).await } else { refusal() }
}

/// A token whose file is unreadable or empty admits nobody.
pub fn admits(config: &Config, headers: &HeaderMap) -> bool {
    let Some(token) = &config.http_token else { return true };
    let token = token.reveal().ok().filter(|token| !token.is_empty());
    // Digests have one length, and their comparison tells nothing of the token.
    token
        .zip(offered(headers))
        .is_some_and(|(token, offered)| Sha256::digest(token) == Sha256::digest(offered))
}

fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) =
        str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            Some(pair.splitn(2, |byte| *byte == b':').nth(1)?.into())
        }
        _ => None,
    }
}

pub fn refusal() -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Postrider\", charset=\"UTF-8\"")];
    (StatusCode::UNAUTHORIZED, challenge, "Give http.token as the password, with any user name.\n")
        .into_response()
}
