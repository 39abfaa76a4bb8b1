//! MQTT topic filters.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TopicFilter(String);

impl TopicFilter {
    /// `None` unless each wildcard is a whole level, and `#` the last. A lone `*` is `#`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = if text == "*" { "#" } else { text };
        let inner = if text == "#" { "" } else { text.strip_suffix("/#").unwrap_or(text) };
        let is_level = |level: &str| level == "+" || !level.contains(['+', '#']);
        (!text.is_empty() && inner.split('/').all(is_level)).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The filter that topics meet: that of a shared subscription comes after its group.
    fn unshared(&self) -> &str {
        let shared = self.0.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
        shared.map_or(&self.0, |(_, filter)| filter)
    }

    /// The one topic that matches, where the filter has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        Some(self.unshared()).filter(|filter| !filter.contains(['+', '#']))
    }

    pub fn matches(&self, topic: &str) -> bool {
        let mut levels = topic.split('/');
        for wanted in self.unshared().split('/') {
            if wanted == "#" {
                return true;
            }
            if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
                return false;
            }
        }
        levels.next().is_none()
    }
}

/// An MQTT filter as a broker takes it. `None` if it is malformed.
pub fn topic_filter(text: &str) -> Option<String> {
    Some(TopicFilter::parse(text)?.as_str().to_owned())
}

/// Whether a topic meets an MQTT filter.
pub fn topic_matches(filter: &str, topic: &str) -> bool {
    TopicFilter::parse(filter).is_some_and(|filter| filter.matches(topic))
}

#[cfg(test)]
mod tests {
    use super::TopicFilter;

    #[test]
    fn wildcards_are_whole_levels() {
        for malformed in ["", "a#", "a/#/b", "a/b+", "#/#"] {
            assert_eq!(TopicFilter::parse(malformed), None, "{malformed}");
        }
        let matches = |filter, topic| TopicFilter::parse(filter).unwrap().matches(topic);
        assert!(matches("a/#", "a") && matches("a/+", "a/") && matches("$share/g/a/+", "a/b"));
        assert!(!matches("a/+", "a") && !matches("a/+", "a/b/c") && !matches("a", "A"));
    }
}
