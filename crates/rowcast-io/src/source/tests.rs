use std::io::{self, Read};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::window::Window;
use super::{Checkpoint, FrameKind, Splitter};

/// Gives a few bytes at a time, as a slow pipe does.
struct Trickle(io::Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

fn splitter(text: &str, step: usize, max_bytes: usize) -> Splitter {
    let stream = Box::new(Trickle(io::Cursor::new(text.into()), step));
    Splitter::new(String::new(), Window::new(stream, false, 1 << 16), max_bytes)
}

/// Each frame as its line and text.
type Frames = Vec<(u64, String)>;

/// The frames, and each chunk's checkpoint with the number of frames before it.
fn read(mut splitter: Splitter) -> (Frames, Vec<(Checkpoint, usize)>) {
    let (mut frames, mut checkpoints, mut settled) = (Vec::new(), Vec::new(), 0);
    while let Some(chunk) = splitter.next_chunk().unwrap() {
        for frame in &chunk.frames {
            let is_line = matches!(frame.kind, FrameKind::Line);
            for part in
                if is_line { Splitter::split_line(&chunk.text, frame) } else { vec![frame.clone()] }
            {
                let text = match part.kind {
                    FrameKind::Fault(_) => "fault".to_owned(),
                    FrameKind::TooLarge(kept) => format!("too large, {} kept", kept.len()),
                    _ => String::from_utf8_lossy(&chunk.text[part.range]).into_owned(),
                };
                settled += usize::from(!part.is_unfinished);
                frames.push((part.line, text));
            }
        }
        checkpoints.push((chunk.checkpoint.clone(), settled));
    }
    (frames, checkpoints)
}

#[track_caller]
fn assert_frames(text: &str, expected: &[(u64, &str)]) {
    let expected: Vec<_> = expected.iter().map(|&(line, text)| (line, text.to_owned())).collect();
    for step in [1, 3, usize::MAX] {
        assert_eq!(read(splitter(text, step, usize::MAX)).0, expected, "{step} bytes at a time");
    }
}

#[test]
fn values_are_found_in_every_layout() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = ["{}", "{'a':1}{}", "", "7 \"x\"", "{}"].join(ending);
        assert_frames(
            &text,
            &[(1, "{}"), (2, "{'a':1}"), (2, "{}"), (4, "7"), (4, "\"x\""), (5, "{}")],
        );
    }
    assert_frames("\u{feff}[\n {\"a\":\n 1}, // one\n {},\n]\0", &[(2, "{\"a\":\n 1}"), (4, "{}")]);
    assert_frames("[ // all\n {}]", &[(2, "{}")]);
    assert_frames("[1, {}]\n[]", &[(1, "[1, {}]"), (2, "[]")]);
}

#[test]
fn a_cut_line_does_not_swallow_the_next() {
    for cut in ["{", "{\"a", "{\"a\":", "{\"a\":[", "{\"a\":[1,", "{\"a\":{\"b\":1}", "oops", "[1,"]
    {
        assert_frames(
            &format!("{{}}\n{cut}\n{{}}\n{{}}\n"),
            &[(1, "{}"), (2, cut), (3, "{}"), (4, "{}")],
        );
        assert_frames(&format!("{cut}\n{{}}"), &[(1, cut), (2, "{}")]);
    }
}

#[test]
fn a_broken_pretty_value_is_one_frame() {
    let broken = "{\n  \"a\": oops,\n  \"b\": [\n    {}\n  ]\n}";
    assert_frames(&format!("{broken}\n{{}}"), &[(1, broken), (7, "{}")]);
}

#[test]
fn a_list_goes_on_after_a_broken_element() {
    assert_frames("[\n  {},\n  {\"a\": x},\n  {}\n]", &[(2, "{}"), (3, "{\"a\": x},"), (4, "{}")]);
    assert_frames("[\n  {}\n  {},\n  {x\n]", &[(2, "{}"), (2, "fault"), (3, "{}"), (4, "{x")]);
    assert_frames("[{},{\"a\n[{}]\n", &[(1, "{}"), (1, "{\"a"), (2, "{}")]);
    assert_frames(
        "[{},\n{}\n{}\n{}\n",
        &[(1, "{}"), (2, "{}"), (2, "fault"), (3, "{}"), (4, "{}")],
    );
    assert_frames("[{},", &[(1, "{}"), (1, "fault")]);
}

#[test]
fn a_message_over_the_limit_keeps_its_start_and_costs_only_itself() {
    let long = "x".repeat(3 << 20);
    for large in [format!("{{\"a\":\"{long}\"}}"), format!("{{\"a\":\"{long}"), long.clone()] {
        let (frames, _) = read(splitter(&format!("{{}}\n{large}\n{{}}\n"), usize::MAX, 100));
        assert_eq!(
            frames,
            [(1, "{}".into()), (2, "too large, 65536 kept".into()), (3, "{}".into())]
        );
    }
    let sizes = read(splitter("{\"a\":1}\n{\"a\":12}\n{}", usize::MAX, 7)).0;
    assert_eq!(sizes, [(1, "{\"a\":1}".into()), (2, "too large, 8 kept".into()), (3, "{}".into())]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn frames_do_not_depend_on_reads_or_on_where_reading_resumes(
        pieces in prop::collection::vec(prop::sample::select(&[
            "{", "}", "[", "]", ",", ":", "\n", "\n", "\r\n", "  ", "\"a\"", "\"a\":", "\"",
            "x", "1", "{}", "{\"a\":1}", "\n{\"a\":1}", "// c\n", "\\",
        ][..]), 0..24),
        step in 1..6_usize,
    ) {
        let text = format!("{{}}\n{}", pieces.concat());
        let (whole, _) = read(splitter(&text, usize::MAX, usize::MAX));
        let (frames, checkpoints) = read(splitter(&text, step, usize::MAX));
        prop_assert_eq!(&frames, &whole);
        for (checkpoint, before) in checkpoints {
            let mut resumed = splitter(&text, usize::MAX, usize::MAX);
            prop_assert!(resumed.reaches(&checkpoint).unwrap());
            resumed.resume(checkpoint);
            prop_assert_eq!(&read(resumed).0[..], &frames[before..]);
        }
    }
}
