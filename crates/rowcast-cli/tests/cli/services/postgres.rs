//! What is PostgreSQL's alone, read back with psql.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Server;
use crate::service::Service;
use crate::support::{Ran, Sandbox, numbered, policy, wait_until};

const STAR: &str = r#""*": {}"#;
const TYPES: &str = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't' ORDER BY ordinal_position";

pub struct Postgres<'s>(pub Server<'s>);

impl<'s> Postgres<'s> {
    /// `before` is a line of shell that may change the new folder `pg`.
    pub fn start(sandbox: &'s Sandbox, before: &str) -> Self {
        // It refuses to run as root.
        let user = if rustix::process::geteuid().is_root() {
            "setpriv --reuid=nobody --regid=nogroup --clear-groups"
        } else {
            ""
        };
        let ran = sandbox.sh(&format!(
            "set -e; chmod 777 .; {user} initdb --no-sync -A trust -E UTF8 --locale C -U ann pg; {before}\n chown -R --reference=pg pg"
        ));
        assert_eq!(ran.status, 0, "{ran:?}");
        let postgres = Self(Server::start(
            sandbox,
            &format!("exec {user} postgres -D pg -h 127.0.0.1 -p $PORT -k ''"),
        ));
        postgres.wait();
        postgres
    }

    fn wait(&self) {
        wait_until(|| self.0.sandbox.sh(&format!("pg_isready -d {}", self.url())).status == 0);
    }

    pub fn url(&self) -> String {
        format!("postgres://ann@127.0.0.1:{}/postgres", self.0.port)
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    pub fn stop(&mut self) {
        self.0.stop(Signal::INT);
    }

    pub fn resume(&mut self) {
        self.0.resume();
        self.wait();
    }

    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        let line = format!(
            "PGPASSWORD=s3cret PGTZ=UTC PGOPTIONS=--search_path=d psql -XAtq -v ON_ERROR_STOP=1 -c \"$SQL\" {}",
            self.url()
        );
        let ran = Ran::of(self.0.sandbox.shell(&line).env("SQL", sql).spawn().unwrap());
        assert_eq!(ran.status, 0, "{ran:?}");
        ran.stdout
    }

    /// A query's rows in the schema `d`, as a list of lists.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Value {
        let rows = self.psql(&format!(
            "WITH q AS ({sql}) SELECT (SELECT json_agg(value) FROM json_each(to_json(q))) FROM q"
        ));
        rows.lines().map(|row| serde_json::from_str::<Value>(row).unwrap()).collect()
    }

    #[track_caller]
    pub fn load(&self, messages: &str, status: i32) -> Ran {
        self.0
            .sandbox
            .write("in.jsonl", messages)
            .run(&format!("run p.json in.jsonl --out {}", self.url()), status)
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn columns_have_real_types_and_an_index() {
    let schema = r#""At": {"type": "timestamp"}, "id": {"type": "uuid"}, "on": {"type": "bool"}, "n": {"type": "int"},
        "day": {"type": "date", "bring": "[At]"}, "clock": {"type": "time", "bring": "[At]"}, "xmin": {"type": "float"}"#;
    let sandbox = Sandbox::with(&policy(schema, r#""source": "bring [s]""#), "");
    let postgres = Postgres::start(&sandbox, "");
    let id = "123e4567-e89b-12d3-a456-426614174000";
    postgres.load(&json!({"At": "2026-03-10T09:00:00.25+01:00", "id": id, "on": "yes", "n": 7, "xmin": 0.5, "s": "gw"}).to_string(), 0);
    let types = [
        "timestamp with time zone",
        "uuid",
        "boolean",
        "bigint",
        "date",
        "time without time zone",
        "double precision",
        "text",
    ];
    assert_eq!(
        Vec::from_iter(postgres.sql(TYPES).as_array().unwrap().iter().map(|row| row[1].clone())),
        types
    );
    assert_eq!(
        postgres.sql("SELECT * FROM t"),
        json!([[
            "2026-03-10T08:00:00.25+00:00",
            id,
            true,
            7,
            "2026-03-10",
            "08:00:00.25",
            0.5,
            "gw"
        ]])
    );
    assert_eq!(
        postgres.sql("SELECT indexname FROM pg_indexes WHERE schemaname = 'd'"),
        json!([["_rowcast_index_t"]])
    );
    assert_eq!(sandbox.list("."), ["in.jsonl", "p.json", "pg", "server.log"]);
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_column_widens_and_keeps_every_digit() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let postgres = Postgres::start(&sandbox, "");
    postgres.load(
        r#"{"a":1,"b":9007199254740993,"c":0.30000000000000004,"d":true,"e":0.30000000000000004}"#,
        0,
    );
    postgres.load(r#"{"a":0.5,"b":0.5,"c":9007199254740993,"d":1,"e":"007"}"#, 0);
    assert_eq!(
        postgres.sql(TYPES),
        json!([
            ["a", "double precision"],
            ["b", "numeric"],
            ["c", "numeric"],
            ["d", "boolean"],
            ["e", "double precision"],
            ["d__number", "bigint"],
            ["e__text", "text"]
        ])
    );
    assert_eq!(
        postgres.psql("SELECT * FROM t"),
        "1|9007199254740993|0.30000000000000004|t|0.30000000000000004||\n0.5|0.5|9007199254740993|||1|007\n"
    );
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_refused_row_is_one_reject() {
    for key in ["", r#""key": ["n"]"#] {
        let sandbox = Sandbox::with(
            &policy(
                r#""n": {"type": "int"}, "s": {"type": "varchar", "default": ""}, "f": {"type": "float", "default": 0}"#,
                key,
            ),
            "",
        );
        let postgres = Postgres::start(&sandbox, "");
        postgres.psql("CREATE SCHEMA d; CREATE TABLE t (n smallint CHECK (n <> 500), s varchar(3), f numeric(4, 1), note text DEFAULT 'mine')");
        let odd = r#"{"n":40000} {"n":-1,"s":"a\u0000"} {"n":-2,"s":"long"} {"n":-3,"f":0.25}"#;
        postgres
            .load(&format!("{}{odd}\n{}", numbered(0..700), numbered(700..1000)), 1)
            .says("5 rejected: refused-row")
            .says("t_n_check");
        assert_eq!(
            postgres.sql("SELECT count(DISTINCT n), count(note) FROM t"),
            json!([[999, 999]])
        );
        postgres.psql("ALTER TABLE t DROP CONSTRAINT t_n_check, ALTER n TYPE int, ALTER s TYPE text, ALTER f TYPE numeric");
        sandbox.run(&format!("rejects replay p.json --out {}", postgres.url()), 1);
        assert_eq!(
            postgres.sql("SELECT count(*), (SELECT count(*) FROM _rowcast.rejects) AS left FROM t"),
            json!([[1003, 1]])
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn long_and_hostile_names_stay_apart() {
    let sandbox = Sandbox::with(&policy(STAR, r#""dbms": "bring [d]", "table": "bring [t]""#), "");
    let postgres = Postgres::start(&sandbox, "");
    let long = "x".repeat(70);
    let messages = [
        json!({"d": "d", "t": "t", format!("{long}a"): 1, format!("{long}b"): 2}),
        json!({"d": "d", "t": format!("{long}a")}),
        json!({"d": "d", "t": format!("{long}b")}),
        json!({"d": "pg_catalog", "t": "a\"; DROP TABLE t;--"}),
        json!({"d": "_rowcast", "t": "rejects"}),
    ];
    postgres.load(&String::from_iter(messages.map(|message| message.to_string())), 0);
    assert_eq!(postgres.sql("SELECT * FROM t"), json!([["d", "t", 1, 2]]));
    let sql = "SELECT schemaname, count(*) FROM pg_stat_user_tables WHERE schemaname <> '_rowcast' GROUP BY 1 ORDER BY 1";
    assert_eq!(postgres.sql(sql), json!([["d", 3], ["t__rowcast", 1], ["t_pg_catalog", 1]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn loads_that_race_and_meet_a_restart_store_each_file_once() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let mut postgres = Postgres::start(&sandbox, "");
    for file in 0..2 {
        sandbox.write(
            &format!("{file}.jsonl"),
            String::from_iter((file..200_000).step_by(2).map(|n| super::widening(n) + "\n")),
        );
    }
    let children = [0, 1, 0, 1]
        .map(|file| sandbox.spawn(&format!("run p.json {file}.jsonl --out {}", postgres.url())));
    wait_until(|| postgres.sql(TYPES).as_array().unwrap().len() > 4);
    postgres.restart();
    let ended = children.map(Ran::of);
    assert!(
        ended.iter().all(|ran| ran.status == 0)
            && ended.iter().any(|ran| ran.stderr.contains("tried again")),
        "{ended:#?}"
    );
    assert_eq!(
        postgres.sql("SELECT count(*), count(DISTINCT n) FROM t"),
        json!([[200_000, 200_000]])
    );
    assert_eq!(postgres.sql(super::CHANGED), json!([[0]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn what_comes_while_it_is_down_waits_in_the_spool() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let mut postgres = Postgres::start(&sandbox, "");
    let arguments = format!("p.json --http 0 --out {}", postgres.url());
    let mut service = Service::start(&sandbox, &arguments);
    assert_eq!(service.post("/t", numbered(0..10)).0, 200);
    postgres.0.stop(Signal::INT);
    assert_eq!(service.post("/t", numbered(10..20)).0, 200);
    service.end(Signal::KILL);
    postgres.restart();
    assert_eq!(Service::start(&sandbox, &arguments).end(Signal::TERM), Some(0));
    assert_eq!(postgres.sql("SELECT count(*), count(DISTINCT n) FROM t"), json!([[20, 20]]));
}

#[test]
#[ignore = "needs PostgreSQL and openssl: run tests/services/run"]
fn tls_and_passwords_are_checked_and_never_shown() {
    let sandbox = Sandbox::with(&policy(STAR, ""), numbered(0..1));
    super::make_certificates(&sandbox);
    let mut postgres = Postgres::start(
        &sandbox,
        "cp server.pem pg/server.crt; cp server.key pg; echo 'ssl = on' >>pg/postgresql.conf",
    );
    postgres.psql("ALTER USER ann PASSWORD 's3cret'");
    sandbox.write("pg/pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256\n");
    postgres.restart();
    let run = |password: &str, query: &str, status| {
        let url = postgres.url().replace('@', &format!(":{password}@"));
        let ran = sandbox.run(&format!("run p.json in.jsonl --out '{url}?{query}'"), status);
        assert!(!ran.stderr.contains(password), "{ran:?}");
        ran
    };
    run("s3cret", "sslmode=disable", 2).says("no encryption");
    run("s3cret", "sslmode=verify-full", 2).says("sslrootcert");
    run("wr0ng", "sslmode=require", 2).says("PGPASSWORD");
    run("s3cret", "sslmode=verify-full&sslrootcert=ca.pem", 0);
    assert_eq!(postgres.sql("SELECT n FROM t"), json!([[0]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_table_that_cannot_change_holds_up_no_other_row_of_a_service() {
    let sandbox = Sandbox::with(&policy(STAR, r#""table": "bring [t]""#), "");
    let postgres = Postgres::start(&sandbox, "");
    postgres.load(r#"{"t":"a","v":1}"#, 0);
    postgres.psql("CREATE VIEW mine AS SELECT v FROM a");
    postgres.load(r#"{"t":"a","v":1.5}"#, 2).says(r#""d"."a" cannot be made to fit"#).says("view");
    let mut service =
        Service::start(&sandbox, &format!("p.json --http 0 --out {}", postgres.url()));
    service.post("/", r#"{"t":"a","v":2} {"t":"a","v":2.5} {"t":"mine","v":3} {"t":"a","v":4,"w":1} {"t":"b","v":5} {"t":"a","v":0.5}"#);
    assert_eq!(service.end(Signal::TERM), Some(0));
    assert_eq!(
        postgres.sql("SELECT v FROM a UNION ALL SELECT v FROM b ORDER BY v"),
        json!([[1], [2], [4], [5]])
    );
    assert_eq!(
        postgres.sql("SELECT count(*) FROM _rowcast.rejects WHERE codes = '{refused-row}'"),
        json!([[3]])
    );
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn someone_elses_partitions_defaults_and_deferred_rules_hold() {
    for key in ["", r#""key": ["k"], "on_conflict": "merge""#] {
        let sandbox = Sandbox::with(
            &policy(r#""k": {"type": "int"}, "*": {"bring": ["*"], "exclude": ["k"]}"#, key),
            "",
        );
        let postgres = Postgres::start(&sandbox, "");
        postgres.psql(
            "CREATE SCHEMA d; CREATE TABLE known (k int PRIMARY KEY); INSERT INTO known VALUES (1), (2); \
             CREATE TABLE t (k int PRIMARY KEY REFERENCES known DEFERRABLE INITIALLY DEFERRED, note text DEFAULT 'mine', j jsonb) \
             PARTITION BY RANGE (k); CREATE TABLE rest PARTITION OF t DEFAULT",
        );
        postgres.load(r#"{"k":1,"j":[7]} {"k":2,"note":"a"} {"k":3}"#, 1).says("1 rejected");
        assert_eq!(
            postgres.sql("SELECT * FROM t ORDER BY k"),
            json!([[1, "mine", [7]], [2, "a", null]])
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_spool_that_another_service_left_is_taken_first() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let mut postgres = Postgres::start(&sandbox, "");
    let arguments = format!("p.json --http 0 --out {}", postgres.url());
    let mut services = [0, 1].map(|_| Service::start(&sandbox, &arguments));
    services[0].end(Signal::TERM);
    postgres.0.stop(Signal::INT);
    assert_eq!(services[1].post("/t", numbered(0..1)).0, 200);
    services[1].end(Signal::TERM);
    postgres.restart();
    Service::start(&sandbox, &arguments).end(Signal::TERM);
    assert_eq!(postgres.sql("SELECT n FROM t"), json!([[0]]));
}

#[test]
fn a_slip_in_the_url_shows_no_password_and_makes_no_folder() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    for out in [
        "postgres://a:x@s3cret@h/d",
        "postgres://a:1?s3cret@h/d",
        "postgres:/a:s3cret@h/d",
        "host=h password=s3cret",
    ] {
        assert!(
            !sandbox
                .run(&format!("run p.json in.jsonl --out '{out}'"), 2)
                .says("URL cannot be used")
                .stderr
                .contains("s3cret")
        );
    }
    assert_eq!(sandbox.list("."), ["in.jsonl", "p.json"]);
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_rule_that_is_added_to_our_own_table_costs_only_its_rows() {
    let sandbox = Sandbox::with(&policy(STAR, r#""table": "bring [t]""#), "");
    let postgres = Postgres::start(&sandbox, "");
    let rules = [
        "ALTER TABLE a ADD CHECK (n <> 1)",
        "CREATE UNIQUE INDEX ON b ((n / 2))",
        "ALTER TABLE c ALTER m SET NOT NULL",
    ];
    for (table, rule) in ["a", "b", "c"].into_iter().zip(rules) {
        postgres.load(&format!(r#"{{"t":"{table}","n":0,"m":0}}"#), 0);
        postgres.psql(rule);
        postgres
            .load(
                &format!(
                    r#"{{"t":"{table}","n":1}} {{"t":"{table}","n":5,"m":5}} {{"t":"free","n":1}}"#
                ),
                1,
            )
            .says("1 rejected");
        assert_eq!(postgres.sql(&format!("SELECT n FROM {table} ORDER BY n")), json!([[0], [5]]));
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM free"), json!([[3]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn services_keep_their_own_spools_in_any_order_and_under_any_spelling() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    sandbox.write("q.json", policy(STAR, r#""table": "u""#).replace("\"p\"", "\"q\""));
    let mut postgres = Postgres::start(&sandbox, "");
    let url = postgres.url();
    let start = |policy: &str, url: &str| {
        Service::start(&sandbox, &format!("{policy} --http 0 --out {url}"))
    };
    let mut services = ["p.json", "q.json"].map(|policy| start(policy, &url));
    postgres.stop();
    for (service, first) in services.iter_mut().zip([0, 1000]) {
        assert_eq!(service.post("/", numbered(first..first + 1000)).0, 200);
        service.end(Signal::KILL);
    }
    postgres.resume();
    for policy in ["q.json", "p.json"] {
        start(policy, &url.replace("127.0.0.1", "localhost")).end(Signal::TERM);
    }
    let counts = |table| postgres.sql(&format!("SELECT count(*), min(n), max(n) FROM {table}"));
    assert_eq!(["t", "u"].map(counts), [json!([[1000, 0, 999]]), json!([[1000, 1000, 1999]])]);
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_pipe_loses_nothing_to_a_restart() {
    use std::io::Write;
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let mut postgres = Postgres::start(&sandbox, "");
    let mut child = sandbox.spawn(&format!("run p.json --out {}", postgres.url()));
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(numbered(0..600).as_bytes()).unwrap();
    wait_until(|| postgres.sql(TYPES) != json!([]));
    postgres.stop();
    pipe.write_all(numbered(600..1200).as_bytes()).unwrap();
    postgres.resume();
    drop(pipe);
    assert_eq!(Ran::of(child).status, 0);
    assert_eq!(postgres.sql("SELECT count(*), count(DISTINCT n) FROM t"), json!([[1200, 1200]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_column_that_an_earlier_release_widened_takes_what_it_took() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let postgres = Postgres::start(&sandbox, "");
    postgres.psql("CREATE SCHEMA d; CREATE TABLE t (v text); COMMENT ON TABLE t IS 'rowcast'");
    postgres.load(r#"{"v":1.5} {"v":"x"}"#, 0);
    assert_eq!(postgres.sql("SELECT * FROM t"), json!([["1.5"], ["x"]]));
}
