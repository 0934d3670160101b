//! Checks that the comparison with Debezium can fail, and that it ignores only the masked fields.

use crate::harness::{Comparison, Parity, Record};

fn replace(bytes: &mut Option<Vec<u8>>, from: &str, to: &str) {
    let text = String::from_utf8(bytes.take().unwrap()).unwrap();
    assert!(text.contains(from), "{from} is not in {text}");
    *bytes = Some(text.replacen(from, to, 1).into());
}

#[test]
fn comparison_checks_every_part_except_times_and_positions() {
    let parity = Parity::new();
    parity.db.execute("CREATE TABLE visits (id int PRIMARY KEY, ts_ms int)");
    let pair = parity.start_debezium("table.include.list=public.visits");
    parity.db.execute("INSERT INTO visits VALUES (1, 5); UPDATE visits SET ts_ms = 6");
    let debezium = pair.finish().debezium;
    assert_eq!(debezium.len(), 2);

    let differs = |edit: fn(&mut Vec<Record>)| {
        let mut postrider = debezium.clone();
        postrider.iter_mut().for_each(|record| record.headers.clear());
        edit(&mut postrider);
        !Comparison { debezium: debezium.clone(), postrider }.differences().is_empty()
    };
    assert!(!differs(|_| ()));
    assert!(!differs(|it| replace(&mut it[0].value, "\"lsn\":", "\"lsn\":9")));
    assert!(!differs(|it| replace(&mut it[0].value, "\"version\":\"", "\"version\":\"x")));
    assert!(differs(|it| replace(&mut it[0].value, "\"ts_ms\":5", "\"ts_ms\":7")));
    assert!(differs(|it| replace(&mut it[0].value, "\"txId\":", "\"txId\":9")));
    assert!(differs(|it| replace(&mut it[0].value, "\"lsn\":", "\"lsn\": ")));
    assert!(differs(|it| replace(&mut it[0].key, "1", "2")));
    assert!(differs(|it| it[0].headers.push(("id".into(), None))));
    assert!(differs(|it| it[0].partition += 1));
    assert!(differs(|it| it[0].topic.push('s')));
    assert!(differs(|it| it.swap(0, 1)));
    assert!(differs(|it| it.truncate(1)));
    assert!(differs(|it| it.push(it[1].clone())));
}

#[test]
#[should_panic = "nothing was compared"]
fn comparison_of_no_records_fails() {
    Comparison::default().assert_same();
}
