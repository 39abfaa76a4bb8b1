//! The public store, read back with SQLite.

#![cfg(test)]

use rowcast::{Context, Plan, Timestamp};
use rowcast_io::Store;

#[test]
fn only_what_is_committed_stays_and_rejects_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let plan = Plan::compile(
        r#"{"mapping": {"id": "p", "dbms": "d", "table": "t", "schema": {"n": {"type": "int"}}}}"#,
    )
    .unwrap();
    let context = Context::at(Timestamp::from_micros(0));
    let mut store = Store::open(&folder, &plan).unwrap();
    assert!(Store::open(&folder, &plan).unwrap_err().to_string().contains("another rowcast"));
    assert_eq!(
        store.add(r#"[{"n": 1}, {"n": "x"}]"#, &context).unwrap()[0].code(),
        "type-mismatch"
    );
    store.commit().unwrap();
    std::thread::spawn(move || {
        (0..5000).for_each(|_| assert!(store.add(r#"{"n": 2}"#, &context).unwrap().is_empty()))
    })
    .join()
    .unwrap();

    let number = |file: &str, sql: &str| -> i64 {
        rusqlite::Connection::open(folder.path().join(file))
            .unwrap()
            .query_row(sql, [], |row| row.get(0))
            .unwrap()
    };
    assert_eq!(number("d.db", "SELECT sum(n) FROM t"), 1);
    assert_eq!(
        number("_rowcast.db", "SELECT count(*) FROM _rowcast_rejects WHERE partly_stored"),
        1
    );
}
