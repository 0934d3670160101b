//! The shared servers in containers, when `POSTRIDER_DEV_SERVERS=containers`.
//!
//! They use the host's network, so they are reached as the native ones are.

use testcontainers::runners::SyncRunner;
use testcontainers::{ContainerRequest, GenericImage, ImageExt};

use super::port::Port;
use super::{Kafka, sandbox};

pub const NO_PROCESS: &str = "a shared server must be left running; take a private one";

pub fn chosen() -> bool {
    match std::env::var("POSTRIDER_DEV_SERVERS").as_deref() {
        Err(_) | Ok("" | "native") => false,
        Ok("containers") => true,
        Ok(other) => panic!("POSTRIDER_DEV_SERVERS is {other}; use native or containers"),
    }
}

pub fn postgres(port: &Port, password: &str, settings: &[(&str, &str)]) {
    let settings = settings.iter().map(|(name, value)| format!("-c{name}={value}"));
    let request = GenericImage::new("postgres", "18.6")
        .with_env_var("POSTGRES_PASSWORD", password)
        .with_env_var("POSTGRES_HOST_AUTH_METHOD", "md5")
        .with_env_var("POSTGRES_INITDB_ARGS", "--auth=md5")
        .with_env_var("PGPORT", port.to_string())
        .with_cmd(settings);
    start(request);
}

pub fn kafka(properties: &[(String, String)]) {
    let mut request = ContainerRequest::from(GenericImage::new("apache/kafka", "4.2.2"));
    for (name, value) in properties {
        request =
            request.with_env_var(format!("KAFKA_{}", name.replace('.', "_").to_uppercase()), value);
    }
    start(request);
}

pub fn registry(port: &Port) {
    let request = GenericImage::new("confluentinc/cp-schema-registry", "8.3.0")
        .with_env_var("SCHEMA_REGISTRY_HOST_NAME", "127.0.0.1")
        .with_env_var("SCHEMA_REGISTRY_LISTENERS", format!("http://{}", port.address()))
        .with_env_var("SCHEMA_REGISTRY_SCHEMA_COMPATIBILITY_LEVEL", "none")
        .with_env_var("SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS", Kafka::shared().brokers());
    start(request);
}

fn start(request: ContainerRequest<GenericImage>) {
    let container = request.with_network("host").start();
    let container = container.expect("cannot start a container; is a Docker engine running?");
    sandbox::remove_container_at_exit(container.id());
    std::mem::forget(container);
}
