use serde_json::{Value, json};

use crate::support::{Sandbox, policy, project};

fn sandbox() -> Sandbox {
    Sandbox::with(&policy(r#""v": {"type": "int"}"#, ""), r#"{"v":7}"#)
}

#[test]
fn a_registered_id_works_wherever_a_file_does() {
    let sandbox = sandbox();
    assert_eq!(sandbox.run("policy add p.json", 0).stdout, "p\n");
    sandbox.run("policy add p.json", 2).says("--replace");
    sandbox
        .write("p.json", policy(r#""v": {"type": "float"}"#, ""))
        .run("policy add - --replace < p.json", 0);
    assert_eq!(sandbox.run("map p in.jsonl -f rows", 0).stdout, "{\"v\":7.0}\n");
    assert_eq!(
        serde_json::from_str::<Value>(&sandbox.read("registry/p.json")).unwrap()["mapping"]["schema"]
            ["v"]["type"],
        "float"
    );
    assert!(
        sandbox
            .run("policy list", 0)
            .lines()
            .iter()
            .any(|line| line["id"] == "p" && line["from"] == "registry")
    );

    sandbox.write(
        "client.al",
        "run msg client where topic = (name = a and policy = p and table = other)",
    );
    assert_eq!(sandbox.run("map client.al in.jsonl", 0).lines()[0]["table"], "other");
    sandbox
        .run("map p in.jsonl --registry elsewhere", 2)
        .says("there is no policy file, folder or id `p`");
    sandbox.run("policy remove p", 0);
    sandbox.run("policy remove p", 2);
    sandbox.run("policy remove edgex", 2).says("built in");
}

#[test]
fn adding_checks_first_and_gives_a_missing_id() {
    let sandbox = sandbox();
    sandbox.write("bad.json", policy(r#""v": {"type": "flaot"}"#, "").replace("\"p\"", "\"q\""));
    sandbox.run("policy add p.json bad.json", 2).says("unknown-type");
    assert!(!sandbox.path("registry/p.json").exists());
    // The id is that of a conformance case with the same policy.
    sandbox.write(
        "p.json",
        r#"{"mapping": {"table": "log", "dbms": "farm", "schema": {"n": {"type": "int"}}}}"#,
    );
    assert_eq!(sandbox.run("policy add p.json", 0).stdout, "3e06b398b7029a7b89ba4a406ae11d76\n");
    sandbox.run("check 3e06b398b7029a7b89ba4a406ae11d76", 0);
}

#[test]
fn any_id_stays_inside_the_registry() {
    let sandbox = sandbox();
    sandbox
        .write("p.json", sandbox.read("p.json").replace("\"p\"", "\"../a b/%é\""))
        .run("policy add p.json", 0);
    assert_eq!(sandbox.list("registry"), ["%2E.%2Fa%20b%2F%25é.json"]);
    assert_eq!(sandbox.run("policy list", 0).lines()[0]["id"], "../a b/%é");
    sandbox.run("policy show ../p", 2);
}

#[test]
fn an_edit_is_kept_only_if_the_policy_still_compiles() {
    let sandbox = sandbox();
    sandbox.run("policy add p.json", 0);
    let edits = [
        "'[mapping][schema][w][type]' varchar",
        "'[mapping][schema][w][default]' -1.int",
        "'[mapping][script]' 'x = 1' --append",
    ];
    for edit in edits.iter() {
        sandbox.run(&format!("policy set p {edit}"), 0);
    }
    let shown = sandbox.run("policy show p", 0).stdout;
    let mapping = &serde_json::from_str::<Value>(&shown).unwrap()["mapping"];
    assert_eq!(
        (&mapping["schema"]["w"], &mapping["script"]),
        (&json!({"type": "varchar", "default": -1}), &json!(["x = 1"]))
    );
    for edit in [
        "'[mapping][schema][v][apply]' opencv",
        "'[mapping][id]' q",
        "'[mapping][id][x]' 1",
        "mapping 1",
        "'[mapping][schema]' '{'",
    ] {
        sandbox.run(&format!("policy set p {edit}"), 2);
    }
    assert_eq!(
        (sandbox.run("policy show p", 0).stdout, sandbox.list("registry")),
        (shown, vec!["p.json".to_owned()])
    );
}

#[test]
fn the_default_registry_is_in_the_users_data_folder() {
    let sandbox = sandbox();
    sandbox.sh("unset ROWCAST_REGISTRY; XDG_DATA_HOME=$PWD/data rowcast policy add p.json");
    assert_eq!(sandbox.list("data/rowcast/policies"), ["p.json"]);
}

#[test]
fn each_shipped_policy_is_built_in_tested_sound_and_fits_the_schema() {
    let sandbox = Sandbox::new();
    let folder = project().join("policies");
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler
        .add_resource(
            "schema.json",
            serde_json::from_str(&sandbox.run("schema", 0).stdout).unwrap(),
        )
        .unwrap();
    let schema = compiler.compile("schema.json", &mut schemas).unwrap();
    let fits = |text: &str| schemas.validate(&serde_json::from_str(text).unwrap(), schema).is_ok();

    let listed = sandbox.run("policy list", 0).lines();
    assert_eq!(
        listed.len(),
        folder
            .read_dir()
            .unwrap()
            .filter(|e| e.as_ref().unwrap().path().extension() == Some("json".as_ref()))
            .count()
    );
    for id in listed.iter().map(|line| line["id"].as_str().unwrap()) {
        let text = sandbox.run(&format!("policy show {id}"), 0).stdout;
        assert!(fits(&text) && text.contains(&format!("\"id\": \"{id}\"")), "{id}");
        assert!(folder.join(format!("tests/{id}.json")).is_file(), "{id}");
        for (right, wrong) in [
            ("\"bring\":", "\"brnig\":"),
            ("\"type\": \"timestamp\"", "\"type\": \"timestmp\""),
            ("\"schema\"", "\"name\""),
            ("\"parquet\"", "\"orc\""),
            ("\"target\"", "\"to\""),
        ]
        .into_iter()
        .filter(|(right, _)| text.contains(right))
        {
            assert!(!fits(&text.replace(right, wrong)), "{id}: {wrong}");
        }
    }
    for topic in ["edgecommons", "edgecommons-aggregate", "signal"] {
        let text =
            std::fs::read_to_string(project().join(format!("tests/conformance/{topic}.json")))
                .unwrap();
        let cases: Vec<serde_json::Value> = serde_json::from_str(&text).unwrap();
        for case in cases.iter().filter(|case| case.get("errors").is_none()) {
            assert!(fits(&case["policy"].to_string()), "{}", case["name"]);
        }
    }
    sandbox.run(&format!("check --strict '{}'", folder.display()), 0);
    for name in rowcast::schema::ColumnType::names() {
        assert!(
            fits(&policy(
                &format!(r#""v": {{"type": "{}"}}"#, name.to_uppercase()),
                r#""$schema": "x""#
            )),
            "{name}"
        );
    }
}

#[test]
fn a_script_reads_other_files_once_and_the_environment() {
    let sandbox = sandbox();
    sandbox.write(
        "main.al",
        "process !lib/policy.al\nif !x then process ./main.al\nrun msg client where topic = (name \
         = a and policy = p)",
    );
    sandbox.write(
        "lib/policy.al",
        "process lib/policy.al\ndb = $SITE\n<p = {'mapping': {'id': 'p', 'dbms': !db,\n'table': \
         't', 'schema': {'*': {}}}}>",
    );
    assert_eq!(
        sandbox.sh("SITE=north rowcast map main.al in.jsonl --var lib=lib").lines(),
        [json!({"dbms": "north", "table": "t", "row": {"v": 7}})]
    );
    sandbox
        .run("map main.al in.jsonl --var lib=lib", 2)
        .says("unbound-variable")
        .says("lib/policy.al:3:38");
}
