//! Subscriptions that do not overlap, since a broker may send a message once for each match.

use rowcast_io::live::Filter;

/// A filter that takes all that two do, where some topic meets both.
fn union(a: &str, b: &str) -> Option<String> {
    if a.starts_with('$') != b.starts_with('$') || a.starts_with("$share/") {
        return (a == b).then(|| a.to_owned());
    }
    let mut a = a.split('/');
    let mut b = b.split('/');
    let mut levels = Vec::new();
    loop {
        levels.push(match (a.next(), b.next()) {
            (None, None) => return Some(levels.join("/")),
            (Some("#"), _) | (_, Some("#")) => {
                return Some([levels.as_slice(), &["#"]].concat().join("/"));
            }
            (Some(a), Some(b)) if a == b => a,
            (Some("+"), Some(_)) | (Some(_), Some("+")) => "+",
            _ => return None,
        });
    }
}

/// Drops each filter that another covers. If it `widens`, for policies that choose their messages
/// anyway, it joins those that overlap in part too.
pub fn merged(filters: impl IntoIterator<Item = Filter>, widens: bool) -> Vec<Filter> {
    let mut merged = Vec::<Filter>::new();
    for mut filter in filters {
        let joined = |filter: &Filter, other: &Filter| {
            union(&filter.topic, &other.topic)
                .filter(|both| widens || *both == filter.topic || *both == other.topic)
        };
        while let Some((place, topic)) = merged
            .iter()
            .enumerate()
            .find_map(|(place, other)| Some((place, joined(&filter, other)?)))
        {
            filter = Filter { topic, qos: filter.qos.max(merged.remove(place).qos) };
        }
        merged.push(filter);
    }
    merged
}

/// Two filters that one topic can meet.
pub fn overlap(filters: &[Filter]) -> Option<(&str, &str)> {
    let mut pairs = filters
        .iter()
        .enumerate()
        .flat_map(|(n, a)| filters[..n].iter().map(|b| (&*b.topic, &*a.topic)));
    pairs.find(|(a, b)| union(a, b).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_topic_meets_two() {
        let merged = |topics: &[&str], widens| {
            let filters = topics.iter().map(|&topic| Filter { topic: topic.to_owned(), qos: 1 });
            merged(filters, widens).into_iter().map(|filter| filter.topic).collect::<Vec<_>>()
        };
        assert_eq!(merged(&["a/b", "c", "a", "a/#", "$SYS/x", "c"], false), ["a/#", "$SYS/x", "c"]);
        assert_eq!(merged(&["a/+/c", "a/b/+", "a/b"], true), ["a/+/+", "a/b"]);
        assert_eq!(merged(&["a/+/c", "a/b/+"], false).len(), 2);
    }
}
