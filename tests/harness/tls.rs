//! Test certificates, and a TLS-terminating proxy for servers without TLS.

use std::net::{IpAddr, TcpStream};
use std::pin::Pin;

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslAcceptor, SslMethod, SslVerifyMode};
use openssl::symm::Cipher;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

use super::Acceptor;

pub struct Identity {
    certificate: X509,
    key: PKey<Private>,
}

impl Identity {
    pub fn ca(name: &str) -> Identity {
        Identity::new(name, None, None)
    }

    /// Issues a certificate for a host name, an IP address or a user.
    pub fn issue(&self, name: &str) -> Identity {
        Identity::new(name, Some(name), Some(self))
    }

    /// Issues a certificate as older tools do: with a common name but no subject alternative name.
    pub fn issue_without_alt_name(&self, name: &str) -> Identity {
        Identity::new(name, None, Some(self))
    }

    fn new(name: &str, alt_name: Option<&str>, issuer: Option<&Identity>) -> Identity {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
        let mut subject = X509Name::builder().unwrap();
        subject.append_entry_by_nid(Nid::COMMONNAME, name).unwrap();
        let subject = subject.build();

        let mut draft = X509::builder().unwrap();
        draft.set_version(2).unwrap();
        let serial = BigNum::from_u32(fastrand::u32(1..)).unwrap();
        draft.set_serial_number(&serial.to_asn1_integer().unwrap()).unwrap();
        draft.set_subject_name(&subject).unwrap();
        draft.set_issuer_name(issuer.map_or(&subject, |ca| ca.certificate.subject_name())).unwrap();
        draft.set_pubkey(&key).unwrap();
        draft.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
        draft.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
        if issuer.is_none() {
            let is_ca = BasicConstraints::new().critical().ca().build();
            draft.append_extension(is_ca.unwrap()).unwrap();
        }
        if let Some(name) = alt_name {
            let mut names = SubjectAlternativeName::new();
            let names =
                if name.parse::<IpAddr>().is_ok() { names.ip(name) } else { names.dns(name) };
            let names = names.build(&draft.x509v3_context(None, None));
            draft.append_extension(names.unwrap()).unwrap();
        }
        draft.sign(issuer.map_or(&key, |ca| &ca.key), MessageDigest::sha384()).unwrap();
        Identity { certificate: draft.build(), key }
    }

    pub fn pem(&self) -> Vec<u8> {
        self.certificate.to_pem().unwrap()
    }

    pub fn key_pem(&self) -> Vec<u8> {
        self.key.private_key_to_pem_pkcs8().unwrap()
    }

    pub fn encrypted_key_pem(&self, password: &str) -> Vec<u8> {
        let cipher = Cipher::aes_128_cbc();
        self.key.private_key_to_pem_pkcs8_passphrase(cipher, password.as_bytes()).unwrap()
    }
}

/// Terminates TLS on loopback and forwards the plaintext to `target`.
pub struct TlsProxy(Acceptor);

impl TlsProxy {
    /// With `clients`, requires a client certificate issued by that CA.
    pub fn to(target: &str, identity: &Identity, clients: Option<&Identity>) -> TlsProxy {
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
        tls.set_certificate(&identity.certificate).unwrap();
        tls.set_private_key(&identity.key).unwrap();
        if let Some(ca) = clients {
            tls.cert_store_mut().add_cert(ca.certificate.clone()).unwrap();
            tls.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        }
        let (tls, target) = (tls.build(), target.to_owned());
        TlsProxy(Acceptor::start(move |client| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
            runtime.unwrap().block_on(forward(&tls, client, &target));
        }))
    }

    pub fn address(&self) -> String {
        self.0.port.address()
    }
}

async fn forward(tls: &SslAcceptor, client: TcpStream, target: &str) -> Option<()> {
    client.set_nonblocking(true).ok()?;
    let client = tokio::net::TcpStream::from_std(client).ok()?;
    let mut client = tokio_openssl::SslStream::new(Ssl::new(tls.context()).ok()?, client).ok()?;
    if Pin::new(&mut client).accept().await.is_err() {
        // Drains the socket. Closing it with unread bytes would reset the connection before the
        // client has read the TLS alert.
        return tokio::io::copy(client.get_mut(), &mut tokio::io::sink()).await.ok().map(drop);
    }
    let mut server = tokio::net::TcpStream::connect(target).await.ok()?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.ok().map(drop)
}
