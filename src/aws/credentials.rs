//! Finds AWS's credentials and region. One set of credentials serves the whole process.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqsign_aws_core::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, IMDSv2CredentialProvider, IMDSv2RegionProvider,
    ProcessCredentialProvider, SharedConfig,
};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, Error, HttpSend, OsEnv, ProvideCredentialDyn};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use tokio::sync::Mutex;

use crate::config::Tls;
use crate::https::{self, Https, TransportError};
use crate::model::{Fault, Side};

/// How often credentials without an expiry are read again, since their file may be rewritten.
const REREAD_INTERVAL: Duration = Duration::from_secs(60);
/// The least time between two lookups. Each connection of each relay asks for credentials.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const SOURCE_DEADLINE: Duration = Duration::from_secs(15);
const FIX: &str = "give the relay an AWS role, or set AWS_PROFILE or AWS_ACCESS_KEY_ID";

#[derive(Clone)]
pub struct Credentials {
    pub keys: aws_credential_types::Credentials,
    pub expires: Option<SystemTime>,
}

struct Lookup {
    outcome: Result<Credentials, Fault>,
    repeat_at: SystemTime,
    has_warned: bool,
}

static LAST_LOOKUP: Mutex<Option<Lookup>> = Mutex::const_new(None);

/// Returns valid credentials. They are renewed halfway through their lifetime, so that they outlast
/// an outage of their source.
pub async fn current() -> Result<Credentials, Fault> {
    let mut last = LAST_LOOKUP.lock().await;
    if let Some(lookup) = last.as_ref().filter(|it| SystemTime::now() < it.repeat_at) {
        return lookup.outcome.clone().and_then(unless_expired);
    }
    let found = look_up().await.and_then(unless_expired);
    let now = SystemTime::now();
    let earlier =
        last.take().and_then(|it| Some((it.outcome.and_then(unless_expired).ok()?, it.has_warned)));
    let lookup = match (found, earlier) {
        (Err(fault), Some((credentials, has_warned))) => {
            if !has_warned {
                tracing::warn!("cannot renew the AWS credentials: {fault}");
            }
            Lookup { outcome: Ok(credentials), repeat_at: now + RETRY_PAUSE, has_warned: true }
        }
        (outcome, _) => {
            let pause = match outcome.as_ref().map(|it| it.expires) {
                Ok(Some(expires)) => expires.duration_since(now).unwrap_or_default() / 2,
                Ok(None) => REREAD_INTERVAL,
                Err(_) => RETRY_PAUSE,
            };
            Lookup { outcome, repeat_at: now + pause.max(RETRY_PAUSE), has_warned: false }
        }
    };
    last.insert(lookup).outcome.clone()
}

fn unless_expired(credentials: Credentials) -> Result<Credentials, Fault> {
    match credentials.expires {
        Some(expires) if expires <= SystemTime::now() => {
            Err(Fault::wait(Side::Other, "the AWS credentials have expired")
                .fix("check whatever renews them, and this host's clock"))
        }
        _ => Ok(credentials),
    }
}

/// Asks each source in AWS's order. The crate's own chain would continue after a source that fails,
/// and so hide the cause, and log in with the machine's role in place of the pod's.
async fn look_up() -> Result<Credentials, Fault> {
    let local = DefaultCredentialProvider::builder().no_web_identity().no_process();
    let sources: [(&str, Box<dyn ProvideCredentialDyn<Credential = Credential>>); 5] = [
        ("the AWS profile", Box::new(local.no_ecs().no_imds().build())),
        ("the web identity", Box::new(AssumeRoleWithWebIdentityCredentialProvider::default())),
        ("credential_process", Box::new(ProcessCredentialProvider::default())),
        ("the container's endpoint", Box::new(ECSCredentialProvider::default())),
        ("the instance's metadata", Box::new(IMDSv2CredentialProvider::default())),
    ];
    let context = context();
    for (name, source) in sources {
        let answer = tokio::time::timeout(SOURCE_DEADLINE, source.provide_credential_dyn(&context));
        let cause = match answer.await {
            Ok(Ok(Some(found))) => {
                let Credential { access_key_id: id, secret_access_key: secret, .. } = found;
                let token = found.session_token;
                return Ok(Credentials {
                    keys: aws_credential_types::Credentials::new(id, secret, token, None, name),
                    expires: found.expires_in.map(|it| it.as_system_time()),
                });
            }
            Ok(Ok(None)) => continue,
            Ok(Err(error)) => describe(&error),
            Err(_) => format!("no answer in {} s", SOURCE_DEADLINE.as_secs()),
        };
        let what = format!("cannot get AWS credentials from {name}: {cause}");
        return Err(Fault::wait(Side::Other, what).fix(FIX));
    }
    Err(Fault::wait(Side::Other, "no AWS credentials were found").fix(FIX))
}

/// The region of the environment, the profile or the instance.
pub async fn region() -> Result<String, Fault> {
    let sources = SharedConfig::new().with_imds(IMDSv2RegionProvider::new());
    let found = sources.resolve_region(&context()).await;
    let fault = Fault::wait(Side::Other, "the AWS region is unknown").fix("set AWS_REGION");
    found.map_err(|error| fault.clone().why(describe(&error)))?.ok_or(fault)
}

fn describe(error: &Error) -> String {
    let cause = std::error::Error::source(error).map(|cause| format!(": {cause}"));
    https::excerpt(&format!("{error}{}", cause.unwrap_or_default()), &[])
}

fn context() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(TokioFileRead)
        .with_command_execute(TokioCommandExecute)
        .with_crypto(RustCryptoProvider::new())
        .with_http_send(HttpClient)
}

/// Makes a client for each request, since lookups are rare and run on different threads' runtimes.
#[derive(Debug)]
struct HttpClient;

impl HttpSend for HttpClient {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, Error> {
        let client =
            Https::new(&Tls::default()).client().map_err(|it| Error::unexpected(it.what))?;
        let (head, body) = request.into_parts();
        let request = client.request(head.method, head.uri.to_string()).headers(head.headers);
        let answer = https::exchange(request.body(body)).await.map_err(
            |(TransportError::Unreachable(why) | TransportError::Tls(why))| Error::unexpected(why),
        )?;
        let mut response = http::Response::new(answer.body.into());
        *response.status_mut() = answer.status;
        Ok(response)
    }
}
