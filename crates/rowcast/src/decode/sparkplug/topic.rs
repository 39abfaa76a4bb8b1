//! `spBv1.0/GROUP/TYPE/NODE[/DEVICE]`

const NAMESPACE: &str = "spBv1.0/";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Birth,
    Data,
    Death,
    Command,
}

pub(crate) struct Topic<'t> {
    /// Up to its group, with any levels that a bridge has put in front.
    group: &'t str,
    node: &'t str,
    /// Empty for the node itself.
    pub(super) device: &'t str,
    pub(super) kind: Kind,
}

fn split_namespace(topic: &str) -> Option<(&str, &str)> {
    match topic.strip_prefix(NAMESPACE) {
        Some(rest) => Some((NAMESPACE, rest)),
        None => topic.find("/spBv1.0/").map(|at| topic.split_at(at + 1 + NAMESPACE.len())),
    }
}

impl<'t> Topic<'t> {
    pub fn parse(topic: &'t str) -> Option<Self> {
        let (namespace, rest) = split_namespace(topic)?;
        let mut levels = rest.split('/');
        let group = &topic[..namespace.len() + levels.next()?.len()];
        let (scope, kind) = levels.next()?.split_at_checked(1)?;
        let kind = match kind {
            "BIRTH" => Kind::Birth,
            "DATA" => Kind::Data,
            "DEATH" => Kind::Death,
            "CMD" => Kind::Command,
            _ => return None,
        };
        let node = levels.next()?;
        let device = match (scope, levels.next(), levels.next()) {
            ("N", None, _) => "",
            ("D", Some(device), None) if !device.is_empty() => device,
            _ => return None,
        };
        Some(Self { group, node, device, kind })
    }

    /// Whether a topic is that on which a host application says that it is online.
    pub fn is_state(topic: &str) -> bool {
        let rest = split_namespace(topic).map_or(topic, |(_, rest)| rest);
        rest.strip_prefix("STATE/").is_some_and(|host| !host.contains('/'))
    }

    /// A broker keeps copies of births under `$sparkplug`, and gives them in any order.
    pub(super) fn is_copy(&self) -> bool {
        self.group.starts_with('$')
    }

    /// What tells its node from any other.
    pub(super) fn write_node(&self, key: &mut String) {
        key.clear();
        key.extend([self.group, "/", self.node]);
    }

    pub fn is_birth(&self) -> bool {
        self.kind == Kind::Birth
    }

    pub fn is_death(&self) -> bool {
        self.kind == Kind::Death
    }

    pub fn node_command(&self) -> String {
        format!("{}/NCMD/{}", self.group, self.node)
    }
}
