//! Converts Strimzi's resources to the properties that its operator generates.

use serde_json::Value;

use super::options::{Properties, flat};

/// The label that ties a connector to its worker.
pub const CLUSTER: &str = "strimzi.io/cluster";

/// A placeholder for a value that is in a Kubernetes secret.
const IN_SECRET: &str = "${secret}";

pub fn connector(resource: &Value) -> Result<Properties, String> {
    let (metadata, spec) = (&resource["metadata"], &resource["spec"]);
    let mut connector = flat(&spec["config"])?;
    let class = spec["class"].as_str().unwrap_or_default();
    connector.insert("connector.class".into(), class.into());
    for (name, value) in [("name", &metadata["name"]), (CLUSTER, &metadata["labels"][CLUSTER])] {
        connector.extend(value.as_str().map(|value| (name.into(), value.into())));
    }
    Ok(connector)
}

pub fn worker(resource: &Value) -> Result<Properties, String> {
    let spec = &resource["spec"];
    let mut worker = flat(&spec["config"])?;
    let mut set = |name: &str, value: &str| {
        worker.entry(name.into()).or_insert_with(|| value.into());
    };
    set(CLUSTER, resource["metadata"]["name"].as_str().unwrap_or_default());
    set("bootstrap.servers", spec["bootstrapServers"].as_str().unwrap_or_default());
    set("key.converter", "org.apache.kafka.connect.json.JsonConverter");
    set("value.converter", "org.apache.kafka.connect.json.JsonConverter");
    if spec["tls"]["trustedCertificates"].as_array().is_some_and(|list| !list.is_empty()) {
        set("ssl.truststore.certificates", IN_SECRET);
    }
    let login = &spec["authentication"];
    let has_sasl = match login["type"].as_str() {
        None => false,
        Some("tls") => {
            set("ssl.keystore.certificate.chain", IN_SECRET);
            set("ssl.keystore.key", IN_SECRET);
            false
        }
        Some(mechanism) => {
            let user = login["username"].as_str().unwrap_or(IN_SECRET);
            set("sasl.mechanism", mechanism);
            set("sasl.jaas.config", &format!("username={user:?} password={IN_SECRET:?}"));
            true
        }
    };
    match (has_sasl, spec["tls"].is_object()) {
        (true, true) => set("security.protocol", "SASL_SSL"),
        (true, false) => set("security.protocol", "SASL_PLAINTEXT"),
        (false, true) => set("security.protocol", "SSL"),
        (false, false) => {}
    }
    Ok(worker)
}

/// Returns the worker that can run the connector, if there is exactly one.
pub fn worker_of(connector: &Properties, mut workers: Vec<Properties>) -> Option<Properties> {
    workers.retain(|worker| match (connector.get(CLUSTER), worker.get(CLUSTER)) {
        (Some(wanted), Some(name)) => wanted == name,
        _ => true,
    });
    workers.pop().filter(|_| workers.is_empty())
}
