//! Runs each target's checks on its seeds, which include all past findings, and on damaged copies.

#![cfg(test)]

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

const PIECES: &str = "|\"|'|\\|[|]|{|}|(|)|<|>|,|:|=|!|#|\n|\r|\r\n| |\0|é|\u{2003}|😀|*|[]|[*]|null|0|-|.|e|%|\
    99999999999999999999|1e999|\\u00e9|\\ud800|\\n| and |params.9|!x.int|now()|{}|+|$|\n{\"a\":1}|// c\n";

fn holds(target: &str, check: fn(&[u8])) {
    let files =
        std::fs::read_dir(format!("{}/seeds/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut seeds = Vec::from_iter(files.map(|file| std::fs::read(file.unwrap().path()).unwrap()));
    seeds.sort();
    for seed in &seeds {
        check(seed);
    }
    let edits = prop::collection::vec(
        (any::<Index>(), 0..5_usize, select(Vec::from_iter(PIECES.split('|')))),
        1..5,
    );
    let settings = ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let damaged = |(mut bytes, edits): (Vec<u8>, Vec<(Index, usize, &str)>)| {
        for (at, length, piece) in edits {
            let start = at.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + length), piece.bytes());
        }
        check(&bytes);
        Ok(())
    };
    TestRunner::new(settings).run(&(select(seeds), edits), damaged).unwrap();
}

macro_rules! targets {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            holds(stringify!($name), rowcast_fuzz::$name);
        }
    )*};
}

targets!(scanner, splitter, policy, deployment, bring, script, expression, timestamp);
targets!(csv, influx, cbor, msgpack, protobuf, sparkplug, senml, text);

#[test]
fn the_seeds_reach_rows() {
    for seed in rowcast_fuzz::POLICIES {
        assert!(rowcast_fuzz::rows(seed.as_bytes()) > 0, "{seed}");
    }
}
