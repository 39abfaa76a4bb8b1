use crate::support::{Sandbox, policy};

const CASES: &str = r#"[
  {"name": "Stays as written", "policy_file": "../p.json", "input": [{"v": 1}], "rows": [{"dbms": "d", "table": "t", "row": {"v": 1.0}}]},
  {
    "name": "Is wrong",
    "policy_file": "../p.json",
    "input": [{"v": 2.50}, "{\"v\": \"x\"}", {"v": 3}],
    "rows": [{"dbms": "d", "table": "other", "row": {"v": 2}}]
  }
]"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&policy(r#""v": {"type": "float"}"#, ""), "");
    sandbox.write("tests/cases.json", CASES);
    sandbox
}

#[test]
fn a_failure_is_shown_cell_by_cell() {
    let sandbox = sandbox();
    let ran = sandbox.run("test .", 1);
    ran.prints("FAILED ./tests/cases.json: Is wrong")
        .prints("row 1, table: expected \"other\", got \"t\"");
    ran.prints("row 1, column `v`: expected 2, got 2.5")
        .prints("row 2 is not expected")
        .prints("got [\"type-mismatch\"]")
        .prints("1 passed, 1 failed");
    sandbox.run("test tests --filter STAYS", 0).prints("1 passed, 0 failed");
    sandbox.run("test tests --filter nothing", 2);
    sandbox
        .write("tests/cases.json", CASES.replace("\"rows\"", "\"rws\""))
        .run("test tests", 2)
        .says("unknown field `rws`");
}

#[test]
fn updating_rewrites_only_what_failed() {
    let sandbox = sandbox();
    sandbox.run("test tests --update", 0).prints("1 passed, 0 failed, 1 updated");
    sandbox.run("test tests", 0).prints("2 passed");
    let text = sandbox.read("tests/cases.json");
    assert!(text.lines().take(6).eq(CASES.lines().take(6)), "{text}");
    assert!(
        text.contains(r#"{"dbms":"d","table":"t","row":{"v":3.0}}"#)
            && text.contains(r#""rejects": ["type-mismatch"]"#)
    );

    sandbox.write("p.json", "{").run("test tests --update", 1).prints("unexpected error[syntax]");
    assert_eq!(sandbox.read("tests/cases.json"), text);
}

#[test]
fn updating_keeps_a_pattern_that_still_matches() {
    let cases = r#"[{"name": "n", "policy_file": "p.json", "input": [{"a": "xy", "b": 1}], "rows": [{"row": {"a": {"matches": "x."}}}]}]"#;
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    sandbox.write("cases.json", cases).run("test cases.json --update", 0);
    assert!(sandbox.read("cases.json").contains(r#""row":{"a":{"matches":"x."},"b":1}"#));
}

#[test]
fn cases_run_against_another_program() {
    let sandbox = sandbox();
    sandbox.write("other", "rowcast \"$@\" | sed 's/1[.]0/1/'");
    sandbox.run("test tests -k stays --against 'sh other'", 1).prints("expected 1.0, got 1");
    sandbox.run("test tests -k stays --against rowcast", 0);
    sandbox.run("test tests --against no-such-program", 2).says("cannot run no-such-program");
}
