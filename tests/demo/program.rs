//! `./dev demo`

#[path = "../harness/mod.rs"]
mod harness;

use std::thread;

use clap::Parser;
use harness::*;

/// Relays orders through real servers, with crashes on the way.
#[derive(Parser)]
#[command(name = "demo", bin_name = "./dev demo")]
struct Arguments {
    /// Leave everything running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

fn main() {
    let Arguments { keep } = Arguments::parse();
    step("Starting PostgreSQL, Kafka, the schema registry and the relay");
    let shop = thread::scope(|scope| {
        scope.spawn(Registry::shared);
        let kafka = scope.spawn(Kafka::private);
        Scenario::named("demo", Postgres::private(), kafka.join().unwrap())
    });
    shop.set("delivery", "exactly-once");
    let relay = shop.start();

    let mut events = publish_orders(&shop);
    events.extend(fix_a_bad_event(&shop));
    let relay = survive_crashes(&shop, relay, &events);
    if keep {
        keep_running(&shop, &relay);
    }
    relay.stop();
    step("Done. ./dev demo --keep leaves it all running for you to try.");
}

fn step(title: &str) {
    println!("\n== {title}");
}

/// Runs a command of the relay and shows it as a terminal would.
fn show(shop: &Scenario, arguments: &[&str]) {
    println!("$ postrider {}", arguments.join(" "));
    let output = shop.run(arguments).success();
    print!("{}{}", output.stdout, output.stderr);
}

fn tail(shop: &Scenario, count: usize) {
    show(shop, &["tail", &shop.topic(), "--from-beginning", "--count", &count.to_string()]);
}

fn order_of(customer: &str, cents: u32) -> Event {
    let now = jiff::Timestamp::now().to_string();
    order(customer).with_field("amount_cents", cents).with_field("created_at", now)
}

fn publish_orders(shop: &Scenario) -> Vec<Event> {
    step("Two orders are committed and one is rolled back; Kafka gets the two, in Avro");
    let events = vec![order_of("customer-1", 1990), order_of("customer-2", 4500)];
    shop.db.execute(&format!("BEGIN; {}; ROLLBACK", insert_sql(&[order_of("customer-3", 999)])));
    shop.insert_all(&events);
    tail(shop, 2);
    events
}

fn fix_a_bad_event(shop: &Scenario) -> Vec<Event> {
    step(
        "An order's amount is not a number: it is dead-lettered, and its customer's next order waits",
    );
    let fixed = order_of("customer-1", 2500);
    let events =
        vec![fixed.clone().invalid(), order_of("customer-1", 700), order_of("customer-2", 1200)];
    shop.insert_all(&events);
    wait_until("two dead letters", || {
        shop.run(&["dlq", "list", "--json"]).success().json().as_array().unwrap().len() == 2
    });
    show(shop, &["dlq", "list"]);

    step("It is replayed with a fixed payload, and the held order follows it");
    shop.folder.write("fixed.json", fixed.payload.unwrap());
    show(shop, &["dlq", "replay", &fixed.id, "--payload", "fixed.json"]);
    tail(shop, 5);
    events
}

fn survive_crashes(shop: &Scenario, relay: Relay, earlier: &[Event]) -> Relay {
    step("Three writers commit and roll back orders while things crash");
    let writers = shop.write(Load { rate: 500, ..Load::default() });
    let after_more_orders = |action: &str| {
        writers.wait_for_more(700);
        println!("{:>6} orders committed: {action}", writers.committed());
    };
    after_more_orders("kill -9 the relay");
    relay.kill();
    let relay = shop.start();
    after_more_orders("kill -9 the broker");
    shop.kafka.restart(0);
    after_more_orders("the writers stop");
    let mut ledger = writers.finish();
    ledger.expect_all(earlier);

    step("Comparing Kafka with what was committed");
    println!("{}", shop.verify(&ledger));
    relay
}

fn keep_running(shop: &Scenario, relay: &Relay) {
    step("It all keeps running until Ctrl-C");
    let config = shop.folder.join("postrider.toml");
    println!(
        "status page  {page}
commands     {binary} --config {config} dlq list

For docs/tutorial.md, paste this into another terminal:

export PGHOST=127.0.0.1 PGPORT={port} PGUSER=postgres PGPASSWORD={password}
export BROKERS={brokers} REGISTRY={registry}
export PATH={binaries}:{tools}:$PATH

Or insert a row of your own there, and it will appear below:

psql {database} <<'SQL'
INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload)
VALUES (gen_random_uuid(), 'order', 'me', 'OrderCreated', jsonb_build_object(
  'order_id', 'my-first', 'customer_id', 'me', 'amount_cents', 100, 'created_at', now()));
SQL
",
        brokers = shop.kafka.brokers(),
        registry = shop.registry.url(),
        page = relay.url("/"),
        port = shop.postgres.port(),
        password = shop.postgres.password(),
        binaries = relay_binary().parent().unwrap().display(),
        binary = relay_binary().display(),
        config = config.display(),
        tools = shop.postgres.version().program("psql").parent().unwrap().display(),
        database = shop.db.name,
    );
    let tail = Process::spawn(&shop.command(&["tail", &shop.topic()]), &shop.folder.join("tail"));
    let mut printed = 0;
    while tail.is_running() {
        let output = tail.log();
        let complete = output.rfind('\n').map_or(0, |end| end + 1);
        print!("{}", &output[printed..complete]);
        printed = complete;
        thread::sleep(std::time::Duration::from_millis(200));
    }
}
