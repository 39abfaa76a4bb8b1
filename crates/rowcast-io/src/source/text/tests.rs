use super::checks::{read, splitter};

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
    assert_frames("{}\n\u{c}{}\n\u{c}", &[(1, "{}"), (2, "{}")]);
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
        let (frames, _) = read(splitter(format!("{{}}\n{large}\n{{}}\n"), usize::MAX, 100));
        assert_eq!(
            frames,
            [(1, "{}".into()), (2, "too large, 65536 kept".into()), (3, "{}".into())]
        );
    }
    let sizes = read(splitter("{\"a\":1}\n{\"a\":12}\n{}", usize::MAX, 7)).0;
    assert_eq!(sizes, [(1, "{\"a\":1}".into()), (2, "too large, 8 kept".into()), (3, "{}".into())]);
}
