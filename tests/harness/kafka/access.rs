//! ACLs and SCRAM users. rdkafka has no API for them, so this module encodes the requests itself.

use std::io::{Read, Write};
use std::net::TcpStream;

use openssl::hash::MessageDigest;

use super::Kafka;
use crate::harness::wait_until;

const DESCRIBE_ACLS: u16 = 29;
const CREATE_ACLS: u16 = 30;
const ALTER_SCRAM_CREDENTIALS: u16 = 51;
const ALLOW: u8 = 3;
/// Resource types and operations in the order of their protocol codes, which start at 2 and 3.
const RESOURCES: [&str; 4] = ["topic", "group", "cluster", "transactional-id"];
const OPERATIONS: [&str; 8] =
    ["Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction", "DescribeConfigs"];

/// One permission, named as in `kafka-acls.sh`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub resource: String,
    pub name: String,
    pub is_prefix: bool,
    pub operation: String,
}

impl Acl {
    pub fn new(resource: &str, name: &str, is_prefix: bool, operation: &str) -> Acl {
        Acl { resource: resource.into(), name: name.into(), is_prefix, operation: operation.into() }
    }
}

impl Kafka {
    /// Grants `acl` to `user`, and waits until the broker has applied it.
    pub fn allow(&self, user: &str, acl: &Acl) {
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let code = |names: &[&str], name: &str| {
            names.iter().position(|known| *known == name).expect("a name that Kafka has") as u8
        };
        let binding = [
            &[2 + code(&RESOURCES, &acl.resource)][..],
            &text(&acl.name),
            &[if acl.is_prefix { 4 } else { 3 }],
            &text(&format!("User:{user}")),
            &text("*"),
            &[3 + code(&OPERATIONS, &acl.operation), ALLOW],
        ]
        .concat();
        let answer =
            self.send_request(CREATE_ACLS, 1, &[&1u32.to_be_bytes(), &binding[..]].concat());
        assert_eq!(answer[8..10], [0, 0], "the error code for {acl:?}");
        wait_until("the ACL to apply", || {
            self.send_request(DESCRIBE_ACLS, 1, &binding).ends_with(&binding[binding.len() - 2..])
        });
    }

    /// Sets the password for SCRAM-SHA-256 and SCRAM-SHA-512.
    pub fn set_scram_password(&self, user: &str, password: &str) {
        let compact = |bytes: &[u8]| [&[bytes.len() as u8 + 1], bytes].concat();
        let (salt, rounds) = (b"salt of the tests", 4096);
        for (mechanism, digest) in [(1, MessageDigest::sha256()), (2, MessageDigest::sha512())] {
            let mut salted = vec![0; digest.size()];
            openssl::pkcs5::pbkdf2_hmac(password.as_bytes(), salt, rounds, digest, &mut salted)
                .unwrap();
            let (no_tags, no_deletion, one_user) = (0, 1, 2);
            let request = [
                &[no_tags, no_deletion, one_user][..],
                &compact(user.as_bytes()),
                &[mechanism],
                &(rounds as u32).to_be_bytes(),
                &compact(salt),
                &compact(&salted),
                &[no_tags, no_tags],
            ];
            let answer = self.send_request(ALTER_SCRAM_CREDENTIALS, 0, &request.concat());
            assert_eq!(answer[7 + user.len()..][..2], [0, 0], "the error code");
        }
    }

    /// Sends a raw request to the first broker, and returns the response after its correlation id.
    fn send_request(&self, key: u16, version: u16, body: &[u8]) -> Vec<u8> {
        let ids = [0, 0, 0, 1, 0, 0];
        let request = [&key.to_be_bytes()[..], &version.to_be_bytes(), &ids, body].concat();
        let mut broker = TcpStream::connect(self.brokers[0].address()).unwrap();
        broker.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).unwrap();
        let mut length = [0; 4];
        broker.read_exact(&mut length).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        broker.read_exact(&mut answer).unwrap();
        answer.split_off(4)
    }
}
