//! A table gets the rows of a file's messages once, whatever changes around them.

use std::ops::Range;

use crate::place::{Kind, Place, in_each_place};
use crate::support::{Sandbox, gzip, numbered, policy};

const NUMBER: &str = r#""n": {"type": "int"}"#;
const RUN: &str = "run p.json in.jsonl";

fn all(numbers: Range<u32>) -> Vec<u32> {
    numbers.collect()
}

fn renamed(policy: &str, id: &str) -> String {
    policy.replace("\"p\"", &format!("\"{id}\""))
}

in_each_place!(
    the_same_messages_add_only_what_the_file_has_gained,
    a_new_policy_adds_only_its_own_rows,
    a_table_that_holds_nothing_from_them_is_loaded,
    a_corrected_topic_loads_what_was_skipped,
    another_id_topic_or_variable_is_refused,
    an_edited_trimmed_or_joined_file_is_refused,
    a_similar_file_is_loaded_where_a_key_is_kept,
    a_damaged_archive_stores_nothing_and_its_good_copy_loads,
    losing_the_catalog_doubles_nothing,
);

fn the_same_messages_add_only_what_the_file_has_gained(place: &Place<'_>) {
    let text = numbered(0..1000);
    place.with(&policy(NUMBER, ""), &text).run(RUN, 0);
    let utf16: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in [
        text.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{text}").into(),
        utf16,
        gzip(text.as_bytes()),
    ] {
        place.write("saved", form).run("run p.json saved", 0).says("already loaded");
    }
    for flags in ["--var unused=1", "--table t --dbms d"] {
        place.run(&format!("{RUN} {flags}"), 0).says("already loaded");
    }
    let edited = policy(r#""n": {"type": "int", "default": 0}"#, "");
    place
        .with(&edited, numbered(0..1200).replace('\n', "\r\n"))
        .run(RUN, 0)
        .says("already loaded up to")
        .says("200 rows");
    assert_eq!(place.numbers("t"), all(0..1200));
}

fn a_new_policy_adds_only_its_own_rows(place: &Place<'_>) {
    place.with(&policy(NUMBER, ""), r#"{"n":1,"m":11} {"n":"x","m":12}"#).run(RUN, 1);
    place.write("q.json", renamed(&policy(r#""n": {"type": "int", "bring": "[m]"}"#, ""), "q"));
    for _ in 0..2 {
        place.run(&format!("{RUN} --policy q.json"), 0);
        assert_eq!((place.numbers("t"), place.reject_count()), (vec![1, 11, 12], 1));
    }
    place.run("run q.json in.jsonl", 0).says("already loaded");
}

fn a_table_that_holds_nothing_from_them_is_loaded(place: &Place<'_>) {
    place.with(&policy(r#""n": {"type": "uuid"}"#, ""), numbered(0..3)).run(RUN, 1);
    place.write("p.json", policy(NUMBER, "")).run(RUN, 0);
    assert_eq!((place.numbers("t"), place.reject_count()), (all(0..3), 0));

    place.write("p.json", policy(NUMBER, r#""table": "u""#)).run(RUN, 0);
    for how in ["DROP TABLE", "DELETE FROM"] {
        place.remove(how, "u");
        // The table has rows again before the first file comes.
        place.write("other", numbered(7..8)).run("run p.json other", 0);
        place.run(RUN, 0);
        place.run(RUN, 0).says("already loaded");
        assert_eq!(
            (place.numbers("t"), place.numbers("u")),
            (all(0..3), vec![0, 1, 2, 7]),
            "{how}"
        );
    }
}

fn a_corrected_topic_loads_what_was_skipped(place: &Place<'_>) {
    place.with(&policy(NUMBER, r#""topic": "plant/#""#), numbered(0..3));
    place.run(&format!("{RUN} --topic plnat/a"), 0).says("0 rows");
    place.run(&format!("{RUN} --topic plant/a"), 0);
    assert_eq!(place.numbers("t"), all(0..3));
}

fn another_id_topic_or_variable_is_refused(place: &Place<'_>) {
    let text = policy(&format!(r#"{NUMBER}, "site": {{"type": "varchar", "value": !site}}"#), "");
    place
        .with(&text, numbered(0..3))
        .write("q.json", renamed(&text, "q"))
        .run(&format!("{RUN} --var site=a"), 0);
    place.write("in.jsonl", numbered(0..5));
    for (arguments, cause) in [
        ("q.json in.jsonl --var site=a", "by the policy `p`"),
        ("p.json in.jsonl --var site=b", "another --var site"),
        ("p.json in.jsonl --var site=a --topic x", "another --topic"),
    ] {
        place
            .run(&format!("run {arguments}"), 2)
            .says("the load of in.jsonl")
            .says(cause)
            .says("--again");
        assert_eq!(place.numbers("t"), all(0..3));
    }
    place.run("run q.json in.jsonl --var site=b --table u", 0);
    place.run("run q.json in.jsonl --var site=a --again", 0);
    assert_eq!((place.numbers("t").len(), place.numbers("u")), (8, all(0..5)));
}

fn an_edited_trimmed_or_joined_file_is_refused(place: &Place<'_>) {
    place.with(&policy(NUMBER, ""), numbered(0..5000)).run(RUN, 0);
    for similar in [
        numbered(0..2000) + &numbered(2001..5000),
        numbered(3..5000),
        numbered(0..5000).replace('{', "{\n  ").replace(':', ": ").replace('}', "\n}"),
        numbered(10_000..14_000) + &numbered(2000..3000) + &numbered(20_000..24_000),
        numbered(4980..5000) + &numbered(9000..9010),
    ] {
        place
            .write("other", similar)
            .run("run p.json other", 2)
            .says("the load of in.jsonl")
            .says("--again");
    }
    assert_eq!(place.numbers("t"), all(0..5000));
    // A few equal messages are no sign of one file.
    place.write("other", numbered(4990..6000)).run("run p.json other", 0).says("1,010 rows");
}

fn a_similar_file_is_loaded_where_a_key_is_kept(place: &Place<'_>) {
    place.with(&policy(NUMBER, r#""key": ["n"]"#), numbered(0..2000)).run(RUN, 0);
    let (status, rows) = if place.has_files() { (2, 2000) } else { (0, 2100) };
    place.write("in.jsonl", numbered(100..2100)).run(RUN, status);
    assert_eq!(place.numbers("t"), all(0..rows));
}

fn a_damaged_archive_stores_nothing_and_its_good_copy_loads(place: &Place<'_>) {
    let text = numbered(1..60_000);
    let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
    zstd.include_checksum(true).unwrap();
    std::io::Write::write_all(&mut zstd, text.as_bytes()).unwrap();
    place.with(&policy(NUMBER, ""), numbered(0..1)).run(RUN, 0);
    for good in [gzip(text.as_bytes()), zstd.finish().unwrap()] {
        for eighth in [1, 4, 7] {
            let mut damaged = good.clone();
            damaged[good.len() * eighth / 8] ^= 0x10;
            place.write("damaged", damaged);
            for input in ["damaged", "< damaged"] {
                place.run(&format!("run p.json {input}"), 2);
            }
        }
    }
    assert_eq!((place.numbers("t"), place.reject_count()), (vec![0], 0));
    place.write("good", gzip(text.as_bytes())).run("run p.json good", 0);
    assert_eq!(place.numbers("t"), all(0..60_000));
}

/// PostgreSQL has it in the database itself, so there it is the machine's state that is lost.
fn losing_the_catalog_doubles_nothing(place: &Place<'_>) {
    place.with(&policy(NUMBER, ""), numbered(0..3)).run(RUN, 0);
    for end in [3, 5, 5] {
        let lost = if matches!(place.kind, Kind::Postgres(_)) { "home" } else { "*/_rowcast.db*" };
        place.sandbox.sh(&format!("rm -r {lost}"));
        place.write("in.jsonl", numbered(0..end)).run(RUN, 0);
        assert_eq!(place.numbers("t"), all(0..end));
    }
    place.sandbox.sh("rm */_rowcast.db*");
    place
        .write("q.json", renamed(&policy(NUMBER, ""), "q"))
        .run("run q.json in.jsonl", 2)
        .says("--again");
}

#[test]
fn the_limit_on_tables_holds_across_runs_into_files() {
    let sandbox = Sandbox::with(&policy(NUMBER, r#""table": "bring t [n]""#), numbered(0..2));
    let flags = "--out lake --format csv --max-tables 3";
    sandbox.run(&format!("{RUN} {flags}"), 0);
    sandbox
        .write("more", numbered(2..4))
        .run(&format!("run p.json more {flags}"), 1)
        .says("1 rejected: too-many-tables");
    sandbox.run(&format!("rejects replay p.json {flags}"), 1);
    assert_eq!(sandbox.list("lake/d"), ["t0", "t1", "t2"]);
}

#[test]
fn a_table_whose_folder_is_out_of_reach_is_not_dropped() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), numbered(0..2));
    let run = format!("{RUN} --out lake --format jsonl");
    sandbox.run(&run, 0);
    for obstacle in ["touch lake/d", "ln -s nowhere lake/d"] {
        sandbox.sh(&format!("mv lake/d away; {obstacle}"));
        sandbox.run(&run, 0).says("already loaded");
        sandbox.sh("rm lake/d; mv away lake/d");
    }
    assert_eq!(sandbox.rows("lake").len(), 2);
}

#[test]
fn a_folder_of_files_keeps_its_format_without_its_catalog() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), numbered(0..2));
    sandbox.run(&format!("{RUN} --out lake --format csv"), 0);
    sandbox.sh("rm lake/_rowcast.db*");
    sandbox.run(&format!("{RUN} --out lake"), 0).says("already loaded");
}
