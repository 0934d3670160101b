//! The options that choose tables, columns and kinds of record, against real Debezium.

use std::thread;

use crate::harness::Parity;

const UNWRAP: &str = "
    table.include.list=public.people
    transforms=unwrap
    transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState";

const NO_TOMBSTONES: &str = "tombstones.on.delete=false\nskipped.operations=none";
const NARROWED: &str = "
    schema.include.list=sales
    table.exclude.list=.*log.*
    column.exclude.list=sales.deals.secret
    tombstones.on.delete=false
    skipped.operations=none";
const CHANGES: &str =
    "INSERT INTO # VALUES (1, 'a', 's'); UPDATE # SET \"Secret\" = NULL; DELETE FROM #";

#[test]
fn imported_lists_and_deletes_give_debeziums_records() {
    let parity = Parity::new();
    let tables = ["people", "\"Pets\"", "log_1", "sales.deals", "sales.log_2"];
    let for_each = |sql: &str| parity.db.execute(&tables.map(|it| sql.replace('#', it)).join(";"));
    parity.db.execute("CREATE SCHEMA sales");
    for_each("CREATE TABLE # (id int PRIMARY KEY, name text, \"Secret\" text DEFAULT 'none')");
    parity.db.execute(
        "CREATE SCHEMA parted;
        CREATE TABLE parted.all (LIKE people INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE parted.low PARTITION OF parted.all DEFAULT",
    );
    let (mode, nulls) =
        ("transforms.unwrap.delete.tombstone.handling.mode", "replace.null.with.default");
    let cases = [
        ("schema.include.list=parted\npublication.autocreate.mode=all_tables".to_owned(), 4),
        ("table.include.list=parted.all\npublish.via.partition.root=true".into(), 4),
        (r"table.include.list=public.PEOPLE,public.Pets,.*\.log_\d{1\,2}".into(), 16),
        (NARROWED.into(), 4),
        (format!("{UNWRAP}\n{NO_TOMBSTONES}\nvalue.converter.{nulls}=false"), 3),
        (format!("{UNWRAP}\n{mode}=drop\ntransforms.unwrap.{nulls}=false"), 2),
    ];
    let pairs = thread::scope(|scope| {
        let starts = cases.each_ref().map(|(lines, _)| scope.spawn(|| parity.start(lines)));
        starts.map(|start| start.join().unwrap())
    });
    for_each(CHANGES);
    for_each("TRUNCATE #");
    parity.db.execute(&CHANGES.replace('#', "parted.all"));
    thread::scope(|scope| {
        for (pair, (lines, count)) in pairs.into_iter().zip(&cases) {
            let case = thread::Builder::new().name(lines.clone());
            case.spawn_scoped(scope, move || assert_eq!(pair.finish().assert_same(), *count))
                .unwrap();
        }
    });
}
