//! The options that choose tables, columns and kinds of record, against real Debezium.

use crate::harness::Parity;

const UNWRAP: &str = "
    table.include.list=public.people
    transforms=unwrap
    transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState";

const CHANGES: &str = "INSERT INTO # VALUES (1, 'a', 's'); UPDATE # SET name = 'b'; DELETE FROM #";

#[test]
fn imported_lists_and_deletes_give_debeziums_records() {
    let parity = Parity::new();
    let tables = ["people", "\"Pets\"", "log_1", "sales.deals", "sales.log_2"];
    let for_each = |sql: &str| parity.db.execute(&tables.map(|it| sql.replace('#', it)).join(";"));
    parity.db.execute("CREATE SCHEMA sales");
    for_each("CREATE TABLE # (id int PRIMARY KEY, name text, \"Secret\" text)");
    parity.db.execute(
        "CREATE SCHEMA parted;
        CREATE TABLE parted.all (LIKE people INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE parted.low PARTITION OF parted.all DEFAULT",
    );
    let cases = [
        ("schema.include.list=parted\npublication.autocreate.mode=all_tables".into(), 4),
        ("table.include.list=parted.all\npublish.via.partition.root=true".into(), 4),
        ("table.include.list=public.PEOPLE,public.Pets,.*\\.log_\\d{1\\,2}".to_owned(), 16),
        (
            "schema.include.list=sales\ntable.exclude.list=.*log.*\ntombstones.on.delete=false
          column.exclude.list=sales.deals.secret\nskipped.operations=none"
                .into(),
            4,
        ),
        (format!("{UNWRAP}\ntombstones.on.delete=false\nskipped.operations=none"), 3),
        (format!("{UNWRAP}\ntransforms.unwrap.delete.tombstone.handling.mode=drop"), 2),
        (
            format!(
                "{UNWRAP}\ntransforms.unwrap.delete.tombstone.handling.mode=delete-to-tombstone"
            ),
            3,
        ),
    ];
    let pairs = cases.each_ref().map(|(lines, _)| parity.start(lines));
    for_each(CHANGES);
    for_each("TRUNCATE #");
    parity.db.execute(&CHANGES.replace('#', "parted.all"));
    for (pair, (lines, count)) in pairs.into_iter().zip(&cases) {
        println!("{lines}");
        assert_eq!(pair.finish().assert_same(), *count);
    }
}
