//! The servers of a run. Every link of the relays passes a proxy; those of the writers and the
//! checker do not.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::relays::Relays;
use crate::harness::*;

pub struct Rig {
    pub relays: Relays,
    pub scenario: Arc<Scenario>,
    pub postgres_links: [Proxy; 2],
    pub registry_link: Proxy,
    pub registry_front: HttpProxy,
    postgres: [Arc<Postgres>; 2],
    primary: AtomicUsize,
    probes: Mutex<Reader>,
}

impl Rig {
    pub fn start(delivery: Delivery) -> Self {
        let (postgres, kafka) = thread::scope(|scope| {
            let kafka = scope.spawn(|| Kafka::builder().three_brokers().proxied().start());
            scope.spawn(Registry::shared);
            let primary = Postgres::private_with(Version::V18, &[("checkpoint_timeout", "30s")]);
            let replica = primary.failover_replica();
            primary.commit_synchronously_to(&replica);
            ([primary, replica], kafka.join().unwrap())
        });
        let mut scenario = Scenario::on(postgres[0].clone(), kafka);
        let addresses = postgres.each_ref().map(|server| server.address());
        scenario.db = scenario.db.at(&addresses);
        let postgres_links = addresses.map(|address| Proxy::to(&address));
        let registry_front = HttpProxy::to(&scenario.registry.url());
        let registry_link = Proxy::to(&registry_front.address());
        let registry_url =
            registry_front.url().replace(&registry_front.address(), &registry_link.address());
        scenario
            .set("delivery", delivery.name())
            .set(
                "postgres.url",
                scenario.db.at(&postgres_links.each_ref().map(Proxy::address)).url(),
            )
            .set("registry.url", registry_url);
        let probe_topic = scenario.topic_of("probe");
        scenario.kafka.create_topic(&probe_topic, 1);
        let probes = Mutex::new(scenario.kafka.reader(&probe_topic, Isolation::Committed));
        let scenario = Arc::new(scenario);
        Self {
            relays: Relays::start(scenario.clone()),
            scenario,
            postgres_links,
            registry_link,
            registry_front,
            postgres,
            primary: 0.into(),
            probes,
        }
    }

    pub fn kafka(&self) -> &Kafka {
        &self.scenario.kafka
    }

    pub fn primary(&self) -> &Postgres {
        &self.postgres[self.primary.load(SeqCst)]
    }

    pub fn replica(&self) -> &Postgres {
        &self.postgres[1 - self.primary.load(SeqCst)]
    }

    /// Crashes the primary, promotes the replica, and makes the old primary its replica.
    pub fn fail_over(&self, after: Duration) {
        // Without a synced slot the relay would block, as it should.
        wait_until_within(3 * PATIENCE, "the replica's copy of the slot", || {
            // A new copy becomes usable only when the slot has passed such a record.
            self.replica().has_synced_slot(&self.scenario.slot()) || {
                self.primary().admin().execute("SELECT pg_log_standby_snapshot()");
                thread::sleep(Duration::from_millis(500));
                false
            }
        });
        self.primary().crash();
        thread::sleep(after);
        self.replica().promote();
        self.primary.fetch_xor(1, SeqCst);
        self.replica().rejoin(self.primary());
        self.primary().commit_synchronously_to(self.replica());
    }

    /// Commits an event on a topic of its own, and returns how long it took to arrive.
    pub fn wait_for_flow(&self) -> Duration {
        let started = Instant::now();
        let id = self.scenario.insert(order("probe").with_aggregate_type("probe"));
        let mut probes = self.probes.lock().unwrap();
        loop {
            self.relays.assert_alive();
            if probes
                .next_within(Duration::from_millis(200))
                .is_some_and(|record| record.id() == id)
            {
                return started.elapsed();
            }
            assert!(
                started.elapsed() < 2 * PATIENCE,
                "events do not flow although every fault is mended; the relays are {:?}",
                self.relays.states()
            );
        }
    }

    pub fn keep_logs(&self) {
        let folder = tempfile::Builder::new().prefix("chaos-logs-").tempdir().unwrap().keep();
        let keep = |name: String, log: String| fs::write(folder.join(name + ".log"), log).unwrap();
        for (pid, log) in self.relays.logs() {
            keep(format!("relay-{pid}"), log);
        }
        for (index, server) in self.postgres.iter().enumerate() {
            keep(format!("postgres-{index}"), server.log());
        }
        for broker in 0..self.kafka().size() {
            keep(format!("broker-{broker}"), self.kafka().process(broker).log());
        }
        keep("controller".into(), self.kafka().controller().unwrap().log());
        println!("The logs are in {}", folder.display());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            self.keep_logs();
        }
    }
}
