//! Checks of the Compose file that `docker compose config` does not make.

use super::{items, stdout_of, text, tool, yaml_documents};
use crate::harness::{installed, repository};

const COMPOSE: &str = include_str!("../../../docker-compose.yml");
const PROMETHEUS: &str = include_str!("../../../deploy/prometheus/prometheus.yml");
const DATA_SOURCE: &str =
    include_str!("../../../deploy/grafana/provisioning/datasources/prometheus.yml");

#[test]
fn the_stack_mounts_what_exists_and_listens_on_loopback_only() {
    let services = &yaml_documents(COMPOSE)[0]["services"];
    for (name, service) in services.as_object().unwrap() {
        for port in items(&service["ports"]).map(text) {
            assert!(port.starts_with("127.0.0.1:"), "{name} opens {port}");
        }
        for (source, _) in items(&service["volumes"]).filter_map(|v| text(v).split_once(':')) {
            assert!(repository().join(source).exists(), "{name} mounts {source}");
        }
    }

    let scraped = &yaml_documents(PROMETHEUS)[0]["scrape_configs"][0]["static_configs"][0];
    let queried = &yaml_documents(DATA_SOURCE)[0]["datasources"][0]["url"];
    for address in [&scraped["targets"][0], queried].map(text) {
        let (service, port) = address.trim_start_matches("http://").split_once(':').unwrap();
        assert!(text(&services[service]["ports"][0]).ends_with(&format!(":{port}")), "{address}");
    }
    let mut promtool = tool(installed("promtool").join("promtool"));
    let checked = stdout_of(promtool.args(["check", "config", "deploy/prometheus/prometheus.yml"]));
    assert!(checked.contains("1 rule files found"), "{checked}");
}
