//! The options that choose tables, columns and kinds of record, against real Debezium.

use crate::harness::Parity;

const UNWRAP: &str = "
    table.include.list=public.people
    transforms=unwrap
    transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState";

#[test]
fn imported_lists_and_deletes_give_debeziums_records() {
    let parity = Parity::new();
    let tables = ["people", "\"Pets\"", "log_1", "sales.deals", "sales.log_2"];
    let for_each = |sql: &str| parity.db.execute(&tables.map(|it| sql.replace('#', it)).join(";"));
    parity.db.execute("CREATE SCHEMA sales");
    for_each("CREATE TABLE # (id int PRIMARY KEY, name text, \"Secret\" text)");
    let cases = [
        ("table.include.list=public.PEOPLE,public.Pets,.*\\.log_\\d{1\\,2}".to_owned(), 16),
        (
            "schema.include.list=sales\ntable.exclude.list=.*log.*\ntombstones.on.delete=false
          column.exclude.list=sales.deals.secret\nskipped.operations=none"
                .into(),
            4,
        ),
        (UNWRAP.into(), 3),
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
    for_each("INSERT INTO # VALUES (1, 'a', 's'); UPDATE # SET name = 'b'; DELETE FROM #");
    for_each("TRUNCATE #");
    for (pair, (lines, count)) in pairs.into_iter().zip(&cases) {
        println!("{lines}");
        assert_eq!(pair.finish().assert_same(), *count);
    }
}
