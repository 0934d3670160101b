//! The TLS handshake, and what each `sslmode` verifies.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslRef, SslVerifyMode,
    SslVersion,
};
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use openssl::x509::{X509Ref, X509VerifyResult};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::error::ConnectError;

const READ_AHEAD_BYTES: usize = 64 * 1024;

/// From the least strict to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    pub mode: TlsMode,
    /// Start the handshake without asking the server first.
    pub direct: bool,
    pub system_roots: bool,
    pub roots: Option<PathBuf>,
    pub revocations: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub key_password: Option<String>,
    pub server_name_indication: bool,
    pub needs_version_1_3: bool,
}

impl Tls {
    pub async fn handshake(
        &self,
        socket: TcpStream,
        host: &str,
    ) -> Result<SslStream<BufReader<TcpStream>>, ConnectError> {
        // Unbuffered, OpenSSL would make two system calls for each message of the stream.
        let socket = BufReader::with_capacity(READ_AHEAD_BYTES, socket);
        let mut stream = SslStream::new(self.session(host)?, socket)?;
        let Err(error) = Pin::new(&mut stream).connect().await else {
            return self.check_address(stream.ssl(), host).map(|()| stream);
        };
        let verify_result = stream.ssl().verify_result();
        Err(if self.verifies() && verify_result != X509VerifyResult::OK {
            ConnectError::Certificate(verify_result.error_string())
        } else if let Some(stack) = error.ssl_error() {
            stack.clone().into()
        } else {
            ConnectError::Unreachable(format!("the TLS handshake was cut short: {error}"))
        })
    }

    /// Verifies an IP address by libpq's rule, which differs from OpenSSL's. OpenSSL verifies host
    /// names during the handshake.
    fn check_address(&self, session: &SslRef, host: &str) -> Result<(), ConnectError> {
        let (TlsMode::VerifyFull, Ok(address)) = (self.mode, host.parse()) else { return Ok(()) };
        match session.peer_certificate() {
            Some(certificate) if names_address(&certificate, address, host) => Ok(()),
            _ => Err(ConnectError::Certificate("IP address mismatch")),
        }
    }

    /// Whether to verify the server's certificate. As in libpq, any mode uses an available CA.
    fn verifies(&self) -> bool {
        self.system_roots || self.roots.is_some()
    }

    fn session(&self, host: &str) -> Result<Ssl, ConnectError> {
        let context = self.context()?;
        let mut session = Ssl::new(&context)?;
        let is_name = host.parse::<IpAddr>().is_err();
        if is_name && self.server_name_indication {
            session.set_hostname(host)?;
        }
        if is_name && self.mode == TlsMode::VerifyFull {
            let expected = session.param_mut();
            expected.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            expected.set_host(host)?;
        }
        Ok(session)
    }

    /// The files are read for each connection, so that renewed certificates are picked up.
    fn context(&self) -> Result<SslContext, ConnectError> {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        let oldest = if self.needs_version_1_3 { SslVersion::TLS1_3 } else { SslVersion::TLS1_2 };
        context.set_min_proto_version(Some(oldest))?;
        // An asynchronous write that is tried again may come from another buffer.
        context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
        context.set_read_ahead(true);
        context.set_alpn_protos(b"\x0apostgresql")?;
        context.set_verify(if self.verifies() { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
        if self.system_roots {
            context.set_default_verify_paths()?;
        }
        if let Some(path) = &self.roots {
            context.set_ca_file(path).map_err(unusable("sslrootcert", path))?;
        }
        if let Some(path) = &self.revocations {
            let store = context.cert_store_mut();
            let lookup = store.add_lookup(X509Lookup::file())?;
            lookup.load_crl_file(path, SslFiletype::PEM).map_err(unusable("sslcrl", path))?;
            store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }
        if let Some(path) = &self.certificate {
            self.identify_with(path, &mut context)?;
        }
        Ok(context.build())
    }

    fn identify_with(
        &self,
        path: &Path,
        context: &mut SslContextBuilder,
    ) -> Result<(), ConnectError> {
        context.set_certificate_chain_file(path).map_err(unusable("sslcert", path))?;
        let path = self.key.as_deref().unwrap_or(path);
        let bytes = std::fs::read(path).map_err(|error| ConnectError::File {
            key: "sslkey",
            path: path.into(),
            problem: error.to_string(),
        })?;
        // With no password at all OpenSSL would prompt on the terminal.
        let password = self.key_password.as_deref().unwrap_or_default();
        PKey::private_key_from_pem_passphrase(&bytes, password.as_bytes())
            .or_else(|error| PKey::private_key_from_der(&bytes).map_err(|_| error))
            .and_then(|key| context.set_private_key(&key))
            .and_then(|()| context.check_private_key())
            .map_err(unusable("sslkey", path))
    }
}

/// Whether the certificate names the address, in an IP or a DNS subject alternative name. The
/// common name counts only if the certificate lists no IP address.
fn names_address(certificate: &X509Ref, address: IpAddr, written: &str) -> bool {
    let octets = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let names = certificate.subject_alt_names();
    let names = || names.iter().flatten();
    let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    names().any(|name| name.ipaddress() == Some(&octets[..]) || name.dnsname() == Some(written))
        || names().all(|name| name.ipaddress().is_none())
            && common_name.is_some_and(|name| name.data().as_slice() == written.as_bytes())
}

/// The `tls-server-end-point` of RFC 5929, which ties a SCRAM login to this certificate.
pub fn channel_binding(session: &SslRef) -> Option<Vec<u8>> {
    let certificate = session.peer_certificate()?;
    let signed_with = certificate.signature_algorithm().object().nid().signature_algorithms()?;
    let digest = if [Nid::MD5, Nid::SHA1].contains(&signed_with.digest) {
        MessageDigest::sha256()
    } else {
        MessageDigest::from_nid(signed_with.digest)?
    };
    Some(certificate.digest(digest).ok()?.to_vec())
}

fn unusable(key: &'static str, path: &Path) -> impl FnOnce(ErrorStack) -> ConnectError {
    move |stack| {
        let problem = match std::fs::File::open(path) {
            Ok(_) => reason(&stack),
            Err(error) => error.to_string(),
        };
        ConnectError::File { key, path: path.into(), problem }
    }
}

fn reason(stack: &ErrorStack) -> String {
    stack.errors().iter().find_map(|error| error.reason()).unwrap_or("unknown error").to_owned()
}

impl From<ErrorStack> for ConnectError {
    fn from(stack: ErrorStack) -> ConnectError {
        ConnectError::Tls(reason(&stack))
    }
}
