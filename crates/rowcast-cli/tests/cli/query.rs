use serde_json::json;

use crate::support::{Sandbox, policy};

fn store() -> Sandbox {
    let names = ["main", "temp", "plant"]
        .map(str::to_owned)
        .into_iter()
        .chain((0..12).map(|n| format!("d{n}")));
    let messages: String = names.map(|name| format!("{{\"d\":\"{name}\",\"v\":1.0}}\n")).collect();
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, r#""dbms": "bring [d]""#), messages);
    sandbox.run("run p.json in.jsonl", 0);
    sandbox
}

#[test]
fn tables_are_named_by_their_database_and_can_be_joined() {
    let sandbox = store();
    let sql = "select a.d, b.d, c.d as c, a.v from Plant.t a, \"main\".\"t\" b, t_temp.t c";
    assert_eq!(
        sandbox.run(&format!("query rowcast-data '{sql}'"), 0).lines(),
        [json!({"d": "plant", "d_2": "main", "c": "temp", "v": 1.0})]
    );
    assert_eq!(
        sandbox.run("query rowcast-data 'select * from d11.t' -f csv", 0).stdout,
        "d,v\r\nd11,1.0\r\n"
    );
    sandbox.run("query rowcast-data \"select v /* it's */ from'd3'.'t'\"", 0).prints("{\"v\":1.0}");
    sandbox.run("query rowcast-data 'select * from t'", 2).says("several databases");
    sandbox.run("query rowcast-data 'select * from plnt.t'", 2).says("did you mean `plant.t`?");
    sandbox.run("query rowcast-data 'select \"vv\" from plant.t'", 2).says("no such column");

    let listed = sandbox.run("query rowcast-data", 0).lines();
    assert_eq!(listed[0], json!({"dbms": "d0", "table": "t", "rows": 1, "columns": "d, v"}));
    assert_eq!((&listed[15]["file"], &listed[15]["finished"]), (&json!("in.jsonl"), &json!(true)));
}

#[test]
fn a_query_never_writes() {
    let sandbox = store();
    let snapshot = || sandbox.sh("find . -type f | sort | xargs cksum").stdout;
    let before = snapshot();
    let attempts = [
        "delete from plant.t returning v",
        "select 1; drop table plant.t",
        "vacuum into 'copy.db'",
        "attach 'new.db' as new",
        "pragma plant.journal_mode = delete",
        "pragma plant.user_version = 3",
    ];
    for sql in attempts {
        sandbox.run(&format!("query rowcast-data \"{sql}\""), 2).says("only reads");
    }
    sandbox.run("query rowcast-data 'select * from plant.t'", 0);
    sandbox.run("query nowhere", 2);
    assert_eq!(snapshot(), before);
}

#[test]
fn a_folder_of_files_is_listed_and_dest_may_be_a_flag() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), r#"{"a":1,"b":2}"#);
    sandbox.run("run p.json in.jsonl --out lake --format parquet", 0);
    let table = &sandbox.run("query --out lake", 0).lines()[0];
    assert_eq!(
        json!(["table", "columns", "files"].map(|key| &table[key])),
        json!(["t", "a, b", 1])
    );
    sandbox.run("run p.json in.jsonl --out db", 0);
    assert_eq!(sandbox.run("query --out db 'select b from t'", 0).lines(), [json!({"b": 2})]);
}
