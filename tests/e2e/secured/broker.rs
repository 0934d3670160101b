//! One broker with a listener for each way to log in. It denies whatever no ACL allows, except to
//! the user `relay` and to the tests' own clients.

use std::sync::{Arc, LazyLock};

use super::issuer::{self, CLIENT_SECRET, Endpoint};
use super::{Variables, variables};
use crate::harness::{Folder, Identity, Kafka, Postgres, Scenario};

pub const PASSWORD: &str = "MARKED-kafka-password";
pub const KEY_PASSWORD: &str = "MARKED-key-password";

pub struct Broker {
    pub kafka: Arc<Kafka>,
    pub ca: Identity,
    folder: Folder,
}

pub static BROKER: LazyLock<Broker> = LazyLock::new(Broker::start);

impl Broker {
    fn start() -> Broker {
        let (folder, ca, other) =
            (Folder::new("broker"), Identity::ca("ca"), Identity::ca("other"));
        let (own, relay, stranger) =
            (ca.issue("127.0.0.1"), ca.issue("relay"), other.issue("relay"));
        for (name, content) in [
            ("ca.pem", ca.pem()),
            ("other.pem", other.pem()),
            ("broker.pem", [own.key_pem(), own.pem()].concat()),
            ("relay.pem", relay.pem()),
            ("relay.key", relay.encrypted_key_pem(KEY_PASSWORD)),
            ("stranger.pem", stranger.pem()),
            ("stranger.key", stranger.encrypted_key_pem(KEY_PASSWORD)),
            ("keys.json", issuer::public_keys().to_string().into_bytes()),
        ] {
            folder.write(name, content);
        }
        let (at, security) = (folder.display(), "org.apache.kafka.common.security");
        let properties = format!(
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS;User:relay;User:CN=relay
            ssl.keystore.type=PEM
            ssl.keystore.location={at}/broker.pem
            ssl.truststore.type=PEM
            ssl.truststore.location={at}/ca.pem
            listener.name.mutual.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
            listener.name.sasl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_relay=\"{PASSWORD}\";
            listener.name.sasl.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
            listener.name.sasl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
            listener.name.sasl.oauthbearer.sasl.jaas.config={security}.oauthbearer.OAuthBearerLoginModule required;
            listener.name.sasl.oauthbearer.sasl.server.callback.handler.class={security}.oauthbearer.OAuthBearerValidatorCallbackHandler
            listener.name.clear.sasl.enabled.mechanisms=OAUTHBEARER
            listener.name.clear.oauthbearer.sasl.jaas.config={security}.oauthbearer.OAuthBearerLoginModule required;
            sasl.oauthbearer.jwks.endpoint.url=file://{at}/keys.json
            sasl.oauthbearer.expected.audience=kafka
            sasl.oauthbearer.expected.issuer={}
            sasl.oauthbearer.clock.skew.seconds=0
            connections.max.reauth.ms=3600000",
            issuer::NAME
        );
        let builder = Kafka::builder()
            .listener("TLS", "SSL")
            .listener("MUTUAL", "SSL")
            .listener("SASL", "SASL_SSL")
            .listener("CLEAR", "SASL_PLAINTEXT")
            .java_option(&format!(
                "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file://{at}/keys.json"
            ));
        let pairs = properties.lines().filter_map(|line| line.trim().split_once('='));
        let kafka = pairs.fold(builder, |builder, (name, value)| builder.set(name, value)).start();
        kafka.set_scram_password("relay", PASSWORD);
        Broker { kafka, ca, folder }
    }

    pub fn scenario(&self) -> Scenario {
        Scenario::on(Postgres::shared(), self.kafka.clone())
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    pub fn tls(&self) -> Login {
        Login::default()
            .at("TLS")
            .with("security.protocol", "SSL")
            .with_file("ssl.ca.location", "ca.pem")
    }

    /// `who` is `relay` or `stranger`.
    pub fn mutual_tls(&self, who: &str) -> Login {
        (self.tls().at("MUTUAL"))
            .with_file("ssl.certificate.location", &format!("{who}.pem"))
            .with_file("ssl.key.location", &format!("{who}.key"))
            .with("ssl.key.password", KEY_PASSWORD)
    }

    fn sasl(&self, mechanism: &str) -> Login {
        self.tls()
            .at("SASL")
            .with("security.protocol", "SASL_SSL")
            .with("sasl.mechanism", mechanism)
    }

    pub fn password(&self, mechanism: &str, password: &str) -> Login {
        self.sasl(mechanism).with("sasl.username", "relay").with("sasl.password", password)
    }

    /// Logs in with the token file `name`, which it writes. A later call can replace the token.
    pub fn token_file(&self, name: &str, token: &str) -> Login {
        self.folder.write(name, format!("{token}\n"));
        self.sasl("OAUTHBEARER").with_file("sasl.oauthbearer.token_file", name)
    }

    pub fn client_credentials(&self, endpoint: &Endpoint) -> Login {
        (self.sasl("OAUTHBEARER"))
            .with("sasl.oauthbearer.method", "oidc")
            .with("sasl.oauthbearer.token.endpoint.url", &endpoint.url())
            .with("sasl.oauthbearer.client.id", "relay")
            .with("sasl.oauthbearer.client.secret", CLIENT_SECRET)
            .with("sasl.oauthbearer.scope", "kafka write")
            .with("sasl.oauthbearer.extensions", "logicalCluster=lkc-1,identityPoolId=pool-1")
            .with_file("https.ca.location", "ca.pem")
    }
}

/// Kafka settings as environment variables. The last of a name wins, and an empty one is unset.
#[derive(Default)]
pub struct Login(pub Variables);

impl Login {
    pub fn with(mut self, property: &str, value: &str) -> Login {
        self.0.extend(variables("KAFKA__PROPERTIES", &[(property, value)]));
        self
    }

    pub fn with_file(self, property: &str, name: &str) -> Login {
        self.with(property, &BROKER.file(name))
    }

    pub fn at(self, listener: &str) -> Login {
        self.at_address(&BROKER.kafka.listener(listener))
    }

    pub fn at_address(mut self, address: &str) -> Login {
        self.0.extend(variables("KAFKA", &[("brokers", address)]));
        self
    }
}
