//! Filters that one topic can meet together. A broker may send its message once for each.
//!
//! With MQTT 5's subscription identifiers, each copy says which filter brought it, and only that of the
//! first filter is kept. Without them, such filters are joined into a wider one.

use rowcast::topic_matches;

use super::Filter;

/// A filter as it is subscribed to, with those before it whose copies are kept in place of its own.
pub(super) type Ranked = (Filter, Vec<String>);

/// A filter's `$share/GROUP/`, if it has one, and the rest.
fn split_group(filter: &str) -> (&str, &str) {
    let rest = filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
    filter.split_at(rest.map_or(0, |(_, rest)| filter.len() - rest.len()))
}

/// Whether a broker sends a topic's messages for a filter.
pub(super) fn brings(filter: &str, topic: &str) -> bool {
    let (_, filter) = split_group(filter);
    !(topic.starts_with('$') && filter.starts_with(['+', '#'])) && topic_matches(filter, topic)
}

/// The narrowest filter that takes all that two do, where some topic meets both.
fn union(a: &str, b: &str) -> Option<String> {
    let (group, a) = split_group(a);
    let (other_group, b) = split_group(b);
    if group != other_group || a.starts_with('$') != b.starts_with('$') {
        return None;
    }
    let mut a = a.split('/');
    let mut b = b.split('/');
    let mut levels = Vec::new();
    while levels.last() != Some(&"#") {
        levels.push(match (a.next(), b.next()) {
            (None, None) => break,
            (Some("#"), _) | (_, Some("#")) => "#",
            (Some(a), Some(b)) if a == b => a,
            (Some("+"), Some(_)) | (Some(_), Some("+")) => "+",
            _ => return None,
        });
    }
    Some(group.to_owned() + &levels.join("/"))
}

/// Joins two filters wherever `allows` their union.
fn joined(filters: Vec<Filter>, allows: impl Fn(&str, [&str; 2]) -> bool) -> Vec<Filter> {
    let mut joined = Vec::<Filter>::new();
    for mut filter in filters {
        let with = |filter: &Filter, (place, other): (usize, &Filter)| {
            let both = union(&filter.topic, &other.topic)?;
            allows(&both, [&filter.topic, &other.topic]).then_some((place, both))
        };
        while let Some((place, topic)) =
            joined.iter().enumerate().find_map(|other| with(&filter, other))
        {
            filter = Filter { topic, qos: filter.qos.max(joined.remove(place).qos) };
        }
        joined.push(filter);
    }
    joined
}

impl Filter {
    /// The filters without those that another one covers.
    pub fn uncovered(filters: Vec<Self>) -> Vec<Self> {
        joined(filters, |both, two| two.contains(&both))
    }
}

/// Filters that take all that these do, and of which no topic meets two.
pub(super) fn widened(filters: Vec<Filter>) -> Vec<Ranked> {
    joined(filters, |_, _| true).into_iter().map(|filter| (filter, Vec::new())).collect()
}

/// The most exact come first. In some states mosquitto sends only one copy, and that is the same one.
pub(super) fn ranked(filters: Vec<Filter>) -> Vec<Ranked> {
    let mut filters = Filter::uncovered(filters);
    let wildness = |level: &str| ["+", "#"].iter().position(|wild| *wild == level);
    filters.sort_by_cached_key(|filter| {
        (u8::MAX - filter.qos, Vec::from_iter(filter.topic.split('/').map(wildness)))
    });
    let rank = |(place, filter): (usize, &Filter)| {
        let before = filters[..place].iter().map(|earlier| earlier.topic.clone());
        (filter.clone(), before.filter(|earlier| union(earlier, &filter.topic).is_some()).collect())
    };
    filters.iter().enumerate().map(rank).collect()
}

/// What marks the copies of a filter that has others before it. It changes when those do, so a copy that
/// has waited at the broker is judged by the filters of its time.
pub(super) fn identifier((filter, before): &Ranked) -> u32 {
    let text = [std::slice::from_ref(&filter.topic), before].concat().join("\0");
    (twox_hash::XxHash3_64::oneshot(text.as_bytes()) % ((1 << 28) - 1)) as u32 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filters(topics: &[&str]) -> Vec<Filter> {
        topics.iter().map(|&topic| Filter { topic: topic.to_owned(), qos: 1 }).collect()
    }

    fn shown(ranked: Vec<Ranked>) -> Vec<String> {
        ranked
            .into_iter()
            .map(|(filter, before)| [vec![filter.topic], before].concat().join(" < "))
            .collect()
    }

    #[test]
    fn only_a_filter_that_overlaps_is_ranked_or_widened() {
        let covered = filters(&["a/b", "c", "a", "a/#", "$SYS/x", "c"]);
        assert_eq!(Filter::uncovered(covered), filters(&["a/#", "$SYS/x", "c"]));
        let crossed = filters(&["a/+/c", "a/b/+", "a/b"]);
        assert_eq!(shown(widened(crossed.clone())), ["a/+/+", "a/b"]);
        assert_eq!(shown(ranked(crossed)), ["a/b", "a/b/+", "a/+/c < a/b/+"]);
        assert_eq!(shown(widened(filters(&["$share/g/a/+", "$share/g/+/b"]))), ["$share/g/+/+"]);
        assert!(brings("$share/g/+/b", "a/b") && !brings("#", "$SYS/x"));
    }
}
