//! Memory and rollups in a store: across runs, backfills, rejects, reloads and retention.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::place::{Place, in_each_place};
use crate::service::Service;
use crate::support::{Sandbox, policy, wait_until};

const METER: &str =
    r#""ts": {"type": "timestamp"}, "id": {"type": "varchar"}, "e": {"type": "float"}"#;
const USED: &str = r#""used": {"type": "float", "compute": "increase(e)"}"#;
const SERIES: &str = r#""series": ["id"]"#;
const ROLLUP: &str = r#""series": ["id"], "rollup": [{"every": "1m", "columns": {"e": ["avg", "sum", "first", "last"]}}]"#;
/// 2026-03-10 08:00 UTC
const START: u32 = 1_773_129_600;

/// Messages of the meter `a`, each from its second and its value.
fn readings(all: &[(u32, &str)]) -> String {
    all.iter()
        .map(|(second, value)| {
            format!("{{\"ts\":{},\"id\":\"a\",\"e\":{value}}}\n", START + second)
        })
        .collect()
}

fn counter() -> String {
    policy(&format!("{METER}, {USED}"), SERIES)
}

impl Place<'_> {
    /// Some columns of a table's rows, as floats, in the order of their time.
    fn figures(&self, table: &str, columns: &[&str]) -> Value {
        let mut rows = self.rows(table);
        rows.sort_by_key(|row| row["ts"].to_string());
        rows.iter()
            .map(|row| columns.iter().map(|name| json!(row[name].as_f64())).collect::<Value>())
            .collect()
    }

    fn load(&self, name: &str, all: &[(u32, &str)]) -> crate::support::Ran {
        self.write(name, readings(all)).run(&format!("run p.json {name}"), 0)
    }

    fn counted(&self, table: &str) -> u64 {
        self.rows(table).iter().filter_map(|row| row["count"].as_u64()).sum()
    }
}

in_each_place!(
    memory_goes_on_from_run_to_run_and_through_a_changed_policy,
    a_backfill_is_computed_by_itself_and_late_rows_are_not,
    a_table_that_was_dropped_gets_the_same_rows_again,
    a_rollup_that_is_added_takes_the_messages_once,
    a_replayed_row_counts_in_its_window_once,
    a_window_that_is_refused_replays_as_itself,
    past_the_limit_a_new_series_is_a_reject,
    keep_spares_a_rollup_unless_it_has_its_own,
    a_service_remembers_across_a_kill_and_a_reload,
);

fn memory_goes_on_from_run_to_run_and_through_a_changed_policy(place: &Place<'_>) {
    place.write("p.json", counter()).load("1", &[(0, "100.1"), (10, "100.3")]);
    place.load("2", &[(20, "100.6")]);
    let more = r#""before": {"type": "float", "compute": "previous(e)"}"#;
    place
        .write("p.json", policy(&format!("{more}, {METER}, {USED}"), SERIES))
        .load("3", &[(30, "101")]);
    assert_eq!(
        place.figures("t", &["used", "before"]),
        json!([[null, null], [0.2, null], [0.3, null], [0.4, 100.6]])
    );
}

fn a_backfill_is_computed_by_itself_and_late_rows_are_not(place: &Place<'_>) {
    place.write("p.json", counter()).load("now", &[(100, "50"), (110, "51")]);
    place.load("old", &[(0, "10"), (10, "13")]);
    place
        .load("next", &[(20, "20"), (30, "24"), (120, "56")])
        .says("2 rows changed no memory: older than");
    assert_eq!(
        place.figures("t", &["used"]),
        json!([[null], [3.0], [null], [null], [null], [1.0], [5.0]])
    );
}

fn a_table_that_was_dropped_gets_the_same_rows_again(place: &Place<'_>) {
    let all = [(0, "1"), (10, "3"), (20, "6")];
    place.write("p.json", counter()).load("1", &all);
    place.remove("DROP TABLE", "t");
    place.load("1", &all);
    place.load("2", &[(30, "10")]);
    assert_eq!(place.figures("t", &["used"]), json!([[null], [2.0], [3.0], [4.0]]));
}

fn a_rollup_that_is_added_takes_the_messages_once(place: &Place<'_>) {
    let all = [(0, "0.1"), (10, "0.2"), (60, "4"), (70, "6")];
    place.write("p.json", policy(METER, "")).load("1", &all[..3]);
    place.write("p.json", policy(METER, ROLLUP)).load("1", &all[..3]);
    place.load("1", &all[..3]);
    assert_eq!(
        place.figures("t_1m", &["count", "e_sum", "e_avg"]),
        json!([[2.0, 0.3, 0.15], [1.0, 4.0, 4.0]])
    );
    place.write("p.json", policy(METER, &format!("{ROLLUP}, \"decimal\": \".\""))).load("1", &all);
    assert_eq!((place.rows("t").len(), place.counted("t_1m")), (4, 4));
}

fn a_replayed_row_counts_in_its_window_once(place: &Place<'_>) {
    let message = format!(
        r#"{{"r": [{}]}}"#,
        readings(&[(0, "1"), (10, "\"2 kWh\"")]).trim().replace('\n', ",")
    );
    let more = format!(r#"{ROLLUP}, "readings": "r", "raw": false"#);
    place.with(&policy(METER, &more), message).run("run p.json in.jsonl", 1);
    let mended = METER.replace(r#""float""#, r#""float", "apply": {"regex": "[0-9]+"}"#);
    place.write("p.json", policy(&mended, &more));
    for _ in 0..2 {
        place.run("rejects replay p.json", 0);
        assert_eq!((place.counted("t_1m"), place.reject_count()), (2, 0));
    }
}

fn a_window_that_is_refused_replays_as_itself(place: &Place<'_>) {
    let messages = readings(&[(0, "1"), (10, "2"), (20, "6")]);
    place
        .with(&policy(METER, ROLLUP), messages)
        .run("run p.json in.jsonl --max-tables 1", 1)
        .says("too-many-tables");
    assert_eq!(place.reject_count(), 1);
    place.run("rejects replay p.json", 0);
    assert_eq!(
        place.figures("t_1m", &["count", "e_avg", "e_first", "e_last"]),
        json!([[3.0, 3.0, 1.0, 6.0]])
    );
    assert_eq!((place.rows("t").len(), place.reject_count()), (3, 0));
}

fn past_the_limit_a_new_series_is_a_reject(place: &Place<'_>) {
    let of_b = readings(&[(1, "7"), (11, "9")]).replace("\"a\"", "\"b\"");
    place.with(&counter(), readings(&[(0, "1")]) + &of_b + &readings(&[(12, "2")]));
    place.run("run p.json in.jsonl --max-series 1", 1).says("2 rejected: too-many-series");
    place.run("rejects replay p.json --max-series 2", 0);
    assert_eq!(place.figures("t", &["used"]), json!([[null], [null], [2.0], [1.0]]));
}

fn keep_spares_a_rollup_unless_it_has_its_own(place: &Place<'_>) {
    let rollups = r#""rollup": [{"every": "1m", "keep": "1s"}, {"every": "1h"}]"#;
    place.write("p.json", policy(METER, rollups)).load("1", &[(0, "1")]);
    let counts = || ["t", "t_1m", "t_1h"].map(|table| place.rows(table).len());
    for (keep, table, left) in [("", "d.t_1m\n", [1, 0, 1]), ("--keep 1s", "d.t\n", [0, 0, 1])] {
        let mut service =
            Service::start(place.sandbox, &format!("p.json --http 0 {keep} {}", place.flags()));
        wait_until(|| place.sandbox.read("serve.log").contains(table));
        assert_eq!((service.end(Signal::TERM), counts()), (Some(0), left));
    }
}

fn a_service_remembers_across_a_kill_and_a_reload(place: &Place<'_>) {
    let rollup = r#""series": ["id"], "rollup": [{"every": "1s", "columns": {"used": ["sum"]}}]"#;
    place.write("p.json", policy(&format!("{METER}, {USED}"), rollup));
    let roll = if place.has_files() { "--roll-every 100ms" } else { "" };
    let start =
        || Service::start(place.sandbox, &format!("p.json --http 0 {roll} {}", place.flags()));
    let mut service = start();
    assert_eq!(service.post("/", readings(&[(0, "1"), (0, "3")])).0, 200);
    service.end(Signal::KILL);
    let mut service = start();
    assert_eq!(service.post("/", readings(&[(0, "6")])).0, 200);
    place.write(
        "p.json",
        policy(&format!(r#"{METER}, {USED}, "n": {{"type": "int", "value": 1}}"#), rollup),
    );
    crate::support::signal(&service.child, Signal::HUP);
    wait_until(|| place.sandbox.read("serve.log").contains("reloaded"));
    assert_eq!(service.post("/", readings(&[(0, "10")])).0, 200);
    // In files, only the clock closes the last window.
    wait_until(|| {
        place.sandbox.path("lake/d/t_1s").exists() == place.has_files()
            && place.counted("t_1s") == 4
    });
    assert_eq!(service.end(Signal::TERM), Some(0));
    let total = |table, column: &str| {
        place.rows(table).iter().filter_map(|row| row[column].as_f64()).sum::<f64>()
    };
    assert_eq!((total("t", "used"), total("t_1s", "used_sum")), (9.0, 9.0));
}

in_each_place!(
    databases:
    a_window_is_one_row_whatever_comes_late,
    a_rollup_counts_no_row_that_a_key_drops,
    the_newest_row_stays,
    a_service_goes_on_from_a_replay_and_makes_a_dropped_table_again,
    a_window_that_began_with_no_average_gets_none,
    a_rollup_with_another_series_is_refused,
);

fn a_window_is_one_row_whatever_comes_late(place: &Place<'_>) {
    let mut messages = [(30, "0.2"), (50, "0.7"), (10, "0.1"), (40, "null")].into_iter();
    place.write("p.json", policy(METER, ROLLUP));
    for (name, message) in ["1", "2", "3", "4"].into_iter().zip(&mut messages) {
        place
            .write(name, readings(&[message]).replace("\"a\"", "null"))
            .run(&format!("run p.json {name}"), 0);
    }
    let columns = ["count", "e_count", "e_sum", "e_avg", "e_first", "e_last"];
    assert_eq!(place.figures("t_1m", &columns), json!([[4.0, 3.0, 1.0, 1.0 / 3.0, 0.1, 0.7]]));
}

fn a_rollup_counts_no_row_that_a_key_drops(place: &Place<'_>) {
    place.write("p.json", policy(METER, &format!(r#"{ROLLUP}, "key": ["id", "ts"]"#)));
    place.load("1", &[(0, "1"), (0, "100"), (10, "2")]);
    place.load("2", &[(10, "200"), (20, "4")]);
    assert_eq!(place.figures("t_1m", &["count", "e_sum"]), json!([[3.0, 7.0]]));
}

fn a_service_goes_on_from_a_replay_and_makes_a_dropped_table_again(place: &Place<'_>) {
    place.write("p.json", counter().replacen(r#""float""#, r#""float", "max": 100"#, 1));
    let service = Service::start(place.sandbox, &format!("p.json --http 0 {}", place.flags()));
    service.post("/", readings(&[(0, "10"), (1, "200")]));
    wait_until(|| place.reject_count() == 1);
    place.write("p.json", counter());
    crate::support::signal(&service.child, Signal::HUP);
    wait_until(|| place.sandbox.read("serve.log").contains("reloaded"));
    // This has the reload take effect before the replay.
    service.post("/", readings(&[(0, "10")]));
    wait_until(|| place.rows("t").len() == 2);
    place.run("rejects replay p.json", 0);
    service.post("/", readings(&[(2, "210")]));
    wait_until(|| place.rows("t").len() == 4);
    assert_eq!(place.figures("t", &["used"]), json!([[null], [0.0], [190.0], [10.0]]));
    place.remove("DROP TABLE", "t");
    service.post("/", readings(&[(3, "215")]));
    wait_until(|| place.run("query", 0).stdout.contains("used"));
    assert_eq!((place.figures("t", &["used"]), place.reject_count()), (json!([[5.0]]), 0));
}

fn the_newest_row_stays(place: &Place<'_>) {
    place.write("p.json", policy(METER, r#""key": ["id"], "on_conflict": "newest""#));
    for (name, all, newest) in
        [("1", &[(10, "1"), (5, "2")][..], 1.0), ("2", &[(9, "3")], 1.0), ("3", &[(10, "4")], 4.0)]
    {
        place.load(name, all);
        assert_eq!(place.figures("t", &["e"]), json!([[newest]]));
    }
    let timeless = r#"{"ts": null, "id": "a", "e": 6}"#;
    for (name, before, newest) in [("4", String::new(), 4.0), ("5", readings(&[(11, "5")]), 5.0)] {
        place.write(name, before + timeless).run(&format!("run p.json {name}"), 0);
        assert_eq!(place.figures("t", &["e"]), json!([[newest]]));
    }
}

fn a_rollup_with_another_series_is_refused(place: &Place<'_>) {
    place.write("p.json", policy(METER, ROLLUP)).load("1", &[(0, "1")]);
    let hourly = r#""table": "t", "rollup": [{"every": "1h", "table": "t_1m""#;
    for (old, new) in [(r#"["id"]"#, "[]"), (r#""rollup": [{"every": "1m""#, hourly)] {
        place.with(&policy(METER, &ROLLUP.replace(old, new)), readings(&[(1, "2")]));
        place.run("run p.json in.jsonl", 2).says("holds a rollup with another `series`, `every`");
        assert_eq!(place.rows("t").len(), 1);
    }
}

fn a_window_that_began_with_no_average_gets_none(place: &Place<'_>) {
    let rollup =
        |functions| format!(r#""rollup": [{{"every": "1m", "columns": {{"e": {functions}}}}}]"#);
    place.write("p.json", policy(METER, &rollup(r#""count""#))).load("1", &[(0, "10"), (1, "20")]);
    place.write("p.json", policy(METER, &rollup(r#""avg""#)));
    place.load("2", &[(2, "60")]).says("its windows were updated");
    place.load("3", &[(60, "5")]);
    assert_eq!(place.figures("t_1m", &["e_count", "e_avg"]), json!([[3.0, null], [1.0, 5.0]]));
}

#[test]
fn a_group_cannot_share_a_memory() {
    let sandbox = Sandbox::with(&counter(), "");
    let arguments =
        format!("serve p.json --mqtt 127.0.0.1:{} --group g", crate::service::free_port());
    sandbox
        .run(&arguments, 2)
        .says("the policies remember their series, which a group would split");
}

#[test]
fn a_large_lookup_is_read_whole_and_is_no_policy_of_its_folder() {
    let lookups = r#""lookups": {"a": {"file": "a.csv", "key": "tag", "by": "[id]"}, "b": {"file": "b.json", "key": "k", "by": "@lookup[a][line]"}}"#;
    let rows: String = (0..100_000).map(|n| format!("tag-{n:016};line {n};0,5\n")).collect();
    let sandbox = Sandbox::with("", r#"{"id": "tag-0000000000099999", "v": 3}"#);
    sandbox
        .write("all/a.csv", format!("Tag;Line;Factor\n{rows}"))
        .write("all/b.json", r#"[{"k": "line 99999", "hall": 7}]"#);
    let schema =
        r#""v": {"type": "float", "compute": "[v] * @lookup[a][factor] + @lookup[b][hall]"}"#;
    sandbox.write("all/p.json", policy(schema, lookups));
    let ran = sandbox.run("map all in.jsonl --format rows", 0);
    assert_eq!((ran.lines(), ran.stderr.as_str()), (vec![json!({"v": 8.5})], ""));
}

#[test]
fn a_lookup_that_is_typed_with_spaces_has_none_in_its_cells() {
    let lookups = r#""lookups": {"a": {"file": "a.csv", "key": "tag", "by": "[id]"}}"#;
    let schema = r#""line": {"type": "varchar", "bring": "@lookup[a][line]"}"#;
    let sandbox = Sandbox::with(&policy(schema, lookups), r#"{"id": "T1"}"#);
    for (table, line) in [
        ("line, tag\nPress, T1\n", "Press"),
        ("tag | line\nT1  | Big press \n", "Big press"),
        ("tag, line\nT1, \" Press\"\n", " Press"),
        ("tag,line\nT1, Press\n", " Press"),
    ] {
        let ran = sandbox.write("a.csv", table).run("map p.json in.jsonl --format rows", 0);
        assert_eq!(ran.lines(), [json!({"line": line})], "{table}");
    }
}

#[test]
fn explain_shows_operands_and_why_a_row_is_skipped() {
    let schema = format!(r#"{METER}, "kw": {{"type": "float", "compute": "e * [amps] / 1000"}}"#);
    let messages = readings(&[(0, "230"), (1, "230.2"), (2, "0")]).replace('}', ",\"amps\":2}");
    let sandbox = Sandbox::with(
        &policy(&schema, r#""where": "kw > 0", "on_change": {"columns": {"e": 1}}"#),
        messages,
    );
    sandbox
        .run("explain p.json in.jsonl", 0)
        .prints("e is 230, [amps] is 2")
        .prints(
            "in.jsonl:2 has a row that is skipped: it is unchanged; the last emitted e is 230.0",
        )
        .prints("in.jsonl:3 has a row that is skipped: `where kw > 0` is false; kw is 0");
    sandbox
        .run("explain p.json in.jsonl --full", 0)
        .prints("[amps] is 2")
        .prints("skipped: unchanged");
}

#[test]
fn a_filter_that_no_first_row_passes_is_warned_of() {
    let told = |filter: &str| {
        let more = format!(r#""where": "{filter}""#);
        let sandbox =
            Sandbox::with(&policy(&format!("{METER}, {USED}"), &more), readings(&[(0, "1")]));
        sandbox.run("map p.json in.jsonl", 0).stderr.contains("and so every row")
    };
    let filters = [
        "used > 0",
        "e > 0 and abs(e - previous(e)) >= 1",
        "coalesce(used, 1) > 0",
        "used > 0 or e > 0",
    ];
    assert_eq!(filters.map(told), [true, true, false, false]);
}
