//! Few filters that take some topics, and none of some others.

use std::collections::BTreeMap;

use foldhash::HashSet;

type Levels<'t> = Vec<&'t str>;

/// Past this many filters with a literal level each, one with none is the better.
const FEW: usize = 12;

/// Each filter, with its topics. A foreign one may be a filter.
pub(super) fn cover<'t>(
    own: impl Iterator<Item = &'t str>,
    foreign: impl Iterator<Item = &'t str> + Clone,
) -> Vec<(String, Vec<String>)> {
    // No wildcard takes a first level that starts with `$`.
    let mut classes = BTreeMap::<_, Vec<Levels<'t>>>::new();
    for levels in own.map(levels_of) {
        classes
            .entry((Some(levels[0]).filter(|it| it.starts_with('$')), levels.len()))
            .or_default()
            .push(levels);
    }
    let mut filters = Vec::new();
    for topics in classes.into_values() {
        let length = topics[0].len();
        let rivals: Vec<_> = foreign.clone().filter_map(|rival| stretched(rival, length)).collect();
        split(topics, &Vec::from_iter(&rivals), &mut filters);
    }
    filters
}

/// A topic or a filter in so many levels, if it can have that many.
fn stretched(rival: &str, length: usize) -> Option<Levels<'_>> {
    let mut levels = levels_of(rival);
    if levels.pop_if(|last| *last == "#").is_some() && levels.len() <= length {
        levels.resize(length, "+");
    }
    (levels.len() == length).then_some(levels)
}

fn levels_of(topic: &str) -> Levels<'_> {
    topic.split('/').collect()
}

/// `+` where the topics differ. They are equally long.
fn pattern<'t>(topics: &[Levels<'t>]) -> Levels<'t> {
    let level = |(place, &first): (usize, &&'t str)| {
        if topics.iter().all(|topic| topic[place] == first) && first != "#" { first } else { "+" }
    };
    topics[0].iter().enumerate().map(level).collect()
}

fn split<'t>(
    topics: Vec<Levels<'t>>,
    rivals: &[&Levels<'t>],
    filters: &mut Vec<(String, Vec<String>)>,
) {
    let pattern = pattern(&topics);
    let is_taken = |rival: &&Levels<'_>| {
        pattern.iter().zip(*rival).all(|(own, other)| *own == "+" || *other == "+" || own == other)
    };
    let rivals: Vec<_> = rivals.iter().copied().filter(is_taken).collect();
    let choices = (0..pattern.len()).filter_map(|place| {
        let values: HashSet<_> = topics.iter().map(|topic| topic[place]).collect();
        let theirs: HashSet<_> = rivals.iter().map(|rival| rival[place]).collect();
        let shared =
            if theirs.contains("+") { values.len() } else { theirs.intersection(&values).count() };
        (values.len() > 1).then_some((shared, values.len(), place))
    });
    let is_blind = pattern.iter().all(|level| *level == "+");
    // A level that few values tell the topics apart by gives few filters.
    let best = choices
        .min_by_key(|&(shared, values, place)| (values + shared * pattern.len(), shared, place));
    match best {
        Some((_, values, place)) if !rivals.is_empty() || is_blind && values <= FEW => {
            let mut parts = BTreeMap::<_, Vec<_>>::new();
            for topic in topics {
                parts.entry(topic[place]).or_default().push(topic);
            }
            let mut rivals_by_level = BTreeMap::<_, Vec<_>>::new();
            for rival in rivals {
                rivals_by_level.entry(rival[place]).or_default().push(rival);
            }
            for (level, part) in parts {
                let rivals =
                    [level, "+"].into_iter().filter_map(|level| rivals_by_level.get(level));
                split(part, &Vec::from_iter(rivals.flatten().copied()), filters);
            }
        }
        _ => {
            filters.push((pattern.join("/"), topics.iter().map(|topic| topic.join("/")).collect()))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::topic_matches;

    fn filters(own: &[&str], foreign: &[&str]) -> Vec<String> {
        super::cover(own.iter().copied(), foreign.iter().copied())
            .into_iter()
            .map(|(filter, _)| filter)
            .collect()
    }

    #[test]
    fn levels_that_vary_become_wildcards_unless_that_takes_another_kind() {
        let own = ["p/a/temp", "p/a/rpm", "p/b/temp", "p/b/rpm", "p/c/rpm"];
        assert_eq!(filters(&own, &["q/a/temp"]), ["p/+/+"]);
        assert_eq!(filters(&own, &["p/a/state", "p/b/state"]), ["p/+/rpm", "p/+/temp"]);
        assert_eq!(filters(&["$a/x", "b/x", "c/x"], &[]), ["+/x", "$a/x"]);
        assert_eq!(filters(&["p/a/x", "p/b/x"], &["p/c/#", "q/+/x"]), ["p/a/x", "p/b/x"]);
        assert_eq!(filters(&["a/x", "b/y"], &[]), ["a/x", "b/y"]);
    }

    proptest! {
        #[test]
        fn each_topic_meets_one_filter_and_no_foreign_one_meets_any(
            topics in prop::collection::btree_map("[$]?[abc](/[abc]?){0,3}", any::<bool>(), 1..40),
        ) {
            let side = |is_own: bool| Vec::from_iter(topics.iter().filter(|it| *it.1 == is_own).map(|it| it.0.as_str()));
            let filters = filters(&side(true), &side(false));
            for (topic, is_own) in &topics {
                // A broker gives a reserved topic to no wildcard, though a policy would take it.
                let is_sent = |filter: &&String| !is_own || topic.starts_with('$') == filter.starts_with('$');
                let count = filters.iter().filter(is_sent).filter(|filter| topic_matches(filter, topic)).count();
                prop_assert_eq!(count, usize::from(*is_own));
            }
        }
    }
}
