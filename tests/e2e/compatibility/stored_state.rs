//! A stopped relay's checkpoint and database, saved as files and loaded onto other servers.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::harness::*;

/// A resend row is deleted by the transaction that inserts it, so a dump needs a copy.
pub const COPY_RESENDS: &str = "
    CREATE TABLE waiting_resends (LIKE postrider.resends);
    CREATE FUNCTION copy_resend() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.waiting_resends SELECT (NEW).*; RETURN NULL; END';
    CREATE TRIGGER copy AFTER INSERT ON postrider.resends FOR EACH ROW EXECUTE FUNCTION copy_resend()";

const SEND_RESENDS: &str = "
    INSERT INTO postrider.resends OVERRIDING SYSTEM VALUE SELECT * FROM waiting_resends ORDER BY number;
    DELETE FROM postrider.resends";

/// The numbers that a checkpoint can contain and that a restore assigns anew, by what they
/// identify.
const IDENTIFIERS: &str = "
    SELECT 'system', system_identifier::text FROM pg_control_system()
    UNION ALL SELECT 'table ' || oid::regclass, oid::text FROM pg_class WHERE relkind = 'r' AND oid >= 16384
    UNION ALL SELECT 'publication ' || pubname, oid::text FROM pg_publication
    UNION ALL SELECT 'xmin of ' || pubname, xmin::text FROM pg_publication
    UNION ALL SELECT prrelid::regclass || ' in ' || pubname, r.oid::text
              FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid";

fn identifiers(db: &Database) -> BTreeMap<String, String> {
    let pair = |row: Vec<Option<String>>| (row[0].clone().unwrap(), row[1].clone().unwrap());
    db.rows(IDENTIFIERS).into_iter().map(pair).collect()
}

/// The newest checkpoint's key and value.
pub fn checkpoint(scenario: &Scenario) -> Option<(String, String)> {
    let records = scenario.kafka.read(&scenario.checkpoint_topic());
    records.iter().rev().find_map(|record| {
        let key = record.key_text().filter(|key| key.starts_with("term-"))?;
        Some((key.into(), record.value_text()?.into()))
    })
}

pub fn save(scenario: &Scenario, folder: &Path) {
    scenario.db.execute("DROP FUNCTION copy_resend CASCADE");
    let mut dump = Command::new(scenario.postgres.version().program("pg_dump"));
    dump.args(["--inserts", "--no-owner", "--no-privileges", &scenario.db.url()]);
    let dump = Process::run(&dump).success().stdout;
    // What is left loads on every supported version, and without psql.
    let noise = Regex::new(r"(?m)^(--.*|SET .*|\\.*|)\n").unwrap();
    let (key, value) = checkpoint(scenario).unwrap();
    let origin = json!({"checkpoint_key": key, "identifiers": identifiers(&scenario.db)});
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("database.sql"), &*noise.replace_all(&dump, "")).unwrap();
    fs::write(folder.join("checkpoint.json"), value).unwrap();
    fs::write(folder.join("origin.json"), format!("{origin:#}\n")).unwrap();
}

/// Loads the state into a scenario with the same relay name, and gives it a slot whose WAL has the
/// waiting resends. The event topics start empty.
pub fn load(scenario: &Scenario, folder: &Path) {
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let (db, origin) = (&scenario.db, read("origin.json").parse::<Value>().unwrap());
    db.execute("DROP TABLE outbox");
    db.execute(&read("database.sql"));

    let new_numbers: BTreeMap<_, _> = (identifiers(db).into_iter())
        .filter_map(|(name, new)| Some((origin["identifiers"][name].as_str()?, new)))
        .collect();
    let renumber = |old: &Captures| new_numbers.get(&old[0]).cloned().unwrap_or(old[0].into());
    let stored = read("checkpoint.json");
    let mut checkpoint: Value =
        Regex::new(r"\b\d+\b").unwrap().replace_all(&stored, renumber).parse().unwrap();

    // The dead letters' positions have to be behind the checkpoint's here too.
    let old_lsn = stored.parse::<Value>().unwrap()["position"]["lsn"].take();
    while db.is_true(&format!("SELECT pg_current_wal_lsn() < '{}'", old_lsn.as_str().unwrap())) {
        db.execute("SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()");
    }
    let slot = scenario.slot();
    let lsn = db
        .text(&format!("SELECT lsn FROM pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    checkpoint["position"] = json!({"lsn": lsn, "ordinal": 0});
    checkpoint["source"]["database"] = json!(db.name);
    db.execute(SEND_RESENDS);

    let (topic, key) = (scenario.checkpoint_topic(), origin["checkpoint_key"].as_str());
    scenario.kafka.create_topic_with(&topic, 1, &[("cleanup.policy", "compact")]);
    scenario.kafka.produce(&topic, key.map(str::as_bytes), Some(checkpoint.to_string().as_bytes()));
}
