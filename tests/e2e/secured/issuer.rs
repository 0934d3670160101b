//! A fake OAuth identity provider: signed tokens, and the endpoint that issues them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::{Value, json};

use crate::harness::{Acceptor, HttpRequest, Identity, TlsProxy};

pub const CLIENT_SECRET: &str = "MARKED-client-secret";
pub const NAME: &str = "https://issuer.test";

static KEY: LazyLock<PKey<Private>> =
    LazyLock::new(|| PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap());

fn encoded(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// The JSON Web Key Set with which the broker checks signatures.
pub fn public_keys() -> Value {
    let rsa = KEY.rsa().unwrap();
    let (n, e) = (encoded(rsa.n().to_vec()), encoded(rsa.e().to_vec()));
    json!({"keys": [{"kty": "RSA", "kid": "1", "use": "sig", "alg": "RS256", "n": n, "e": e}]})
}

pub fn token(user: &str, audience: &str, life_seconds: i64) -> String {
    let now = jiff::Timestamp::now().as_second();
    let claims = json!({
        "iss": NAME, "aud": audience, "sub": user, "iat": now - 60, "exp": now + life_seconds,
    });
    let head = json!({"alg": "RS256", "kid": "1"});
    let signed = format!("{}.{}", encoded(head.to_string()), encoded(claims.to_string()));
    let mut signer = Signer::new(MessageDigest::sha256(), &KEY).unwrap();
    format!("{signed}.{}", encoded(signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap()))
}

#[derive(Default)]
pub struct State {
    pub issued: AtomicUsize,
    pub is_down: AtomicBool,
    /// Issue tokens for another audience, which the broker rejects.
    pub names_another_audience: AtomicBool,
}

/// A token endpoint for the client `relay`. Its error echoes a wrong login, as some real ones do.
pub struct Endpoint {
    pub state: Arc<State>,
    tls_proxy: TlsProxy,
    _server: Acceptor,
}

impl Endpoint {
    pub fn start(ca: &Identity, life_seconds: i64) -> Endpoint {
        let state = Arc::new(State::default());
        let served = state.clone();
        let server = Acceptor::start(move |client| {
            let Ok(request) = HttpRequest::read(&client) else { return };
            let (status, answer) = served.answer(&request, life_seconds);
            let _ = HttpRequest::answer(&client, status, &answer.to_string());
        });
        let tls_proxy = TlsProxy::to(&server.port.address(), &ca.issue("127.0.0.1"), None);
        Endpoint { state, tls_proxy, _server: server }
    }

    pub fn url(&self) -> String {
        format!("https://{}/token", self.tls_proxy.address())
    }
}

impl State {
    fn answer(&self, request: &HttpRequest, life_seconds: i64) -> (u16, Value) {
        let header = request.header("authorization").unwrap_or_default();
        let login = BASE64_STANDARD.decode(header.trim_start_matches("Basic ")).unwrap_or_default();
        let login = String::from_utf8_lossy(&login);
        if self.is_down.load(SeqCst) {
            return (503, Value::Null);
        } else if login != format!("relay:{CLIENT_SECRET}") {
            let description = format!("{header} is {login}");
            return (401, json!({"error": "invalid_client", "error_description": description}));
        } else if request.body != b"grant_type=client_credentials&scope=kafka%20write" {
            return (400, json!({"error": "invalid_request"}));
        }
        self.issued.fetch_add(1, SeqCst);
        let audience = if self.names_another_audience.load(SeqCst) { "other" } else { "kafka" };
        let token = token("relay", audience, life_seconds);
        (200, json!({"access_token": token, "token_type": "Bearer", "expires_in": life_seconds}))
    }
}
