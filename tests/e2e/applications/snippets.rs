//! Every snippet of `docs/guides/applications.md`, taken from the page itself.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::markdown::blocks;
use crate::harness::*;

const PAGE: &str = include_str!("../../../docs/guides/applications.md");

#[test]
fn every_snippet_of_the_page_runs_and_its_event_arrives() {
    let [sql, python, java, node, new_schema, schema_commands, printer] =
        blocks(PAGE, ["sql", "python", "java", "js", "json", "sh", "python"]);
    let scenario = Scenario::new();
    let (db, folder) = (&scenario.db, &scenario.folder);
    db.execute("DROP TABLE outbox");
    db.execute(include_str!("../../../migrations/outbox.sql"));
    db.execute(include_str!("../../../examples/orders.sql"));
    std::fs::remove_file(folder.join("schemas/OrderCreated.avsc")).unwrap();
    scenario
        .write_schema("OrderPlaced", include_str!("../../../examples/schemas/OrderPlaced.avsc"));
    let role = scenario.postgres.create_role(Login::Scram, "secret", "");
    db.execute(&format!("GRANT INSERT ON orders, outbox TO {role}"));
    let _relay = scenario.start();

    let address = format!("{}/{}", scenario.postgres.address(), db.name);
    let command = |script: &str| {
        let mut command = shell(folder, script);
        command
            .env("DATABASE_URL", db.as_user(&role, "secret").url())
            .env("JDBC_URL", format!("jdbc:postgresql://{address}?user={role}&password=secret"))
            .env("BROKERS", scenario.kafka.brokers())
            .env("REGISTRY", scenario.registry.url())
            .env("TOPIC", scenario.topic())
            .env("CLASSPATH", installed("jdbc").join("dependency/*"))
            .env("NODE", installed("node").join("bin/node"));
        command
    };
    symlink(installed("node").join("node_modules"), folder.join("node_modules")).unwrap();
    for (file, code, runner) in [
        ("order.sql", sql, r#"psql "$DATABASE_URL" --set ON_ERROR_STOP=1 --file"#),
        ("order.py", python, "python"),
        ("PlaceOrder.java", java, "java -XX:TieredStopAtLevel=1 -XX:-UsePerfData"),
        ("order.mjs", node, r#""$NODE""#),
    ] {
        folder.write(file, code);
        Process::run(&command(&format!("{runner} {file}"))).success();
    }
    let mut records = scenario.wait_for_records(4);
    records.sort_by(|a, b| a.key.cmp(&b.key));
    for (record, id) in records.iter().zip(["o-1", "o-2", "o-3", "o-4"]) {
        assert_eq!(record.key_text(), Some(id));
        let order = json!({"order_id": id, "customer_id": "ada", "amount_cents": 1990});
        assert_eq!(scenario.decode(record), order);
    }
    let same_transaction = "SELECT count(*) FROM orders JOIN outbox
        ON aggregateid = orders.id AND outbox.xmin = orders.xmin";
    assert_eq!(db.number(same_transaction), 4);

    scenario.write_schema("OrderPlaced", new_schema);
    Process::run(&command(schema_commands)).success();
    let subject = format!("{}-com.example.orders.OrderPlaced", scenario.topic());
    assert_eq!(scenario.registry.versions(&subject), [1, 2]);
    let payload = schema_commands.split('\'').nth(1).unwrap();
    let with_coupon = scenario.insert(order("o-5").with_type("OrderPlaced").with_payload(payload));

    folder.write("printer.py", printer);
    let printer = Process::spawn(&command("python printer.py"), &folder.join("printed"));
    let ids = db.column("SELECT id FROM outbox");
    printer.wait_until("every event", || ids.iter().all(|id| printer.log().contains(id)));
    let printed = printer.log();
    let line = printed.lines().find(|line| line.starts_with(&with_coupon)).unwrap();
    assert!(line.ends_with("'amount_cents': 990, 'coupon': 'HALF'}"), "{line}");
}
