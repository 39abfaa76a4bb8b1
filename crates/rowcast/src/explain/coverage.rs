//! The values of messages that a plan leaves unread.

use std::collections::BTreeSet;

use bumpalo::Bump;

use crate::Plan;
use crate::exec::Reader;
use crate::json::{Json, Kind};
use crate::plan::{Hop, InputKind, Readings};
use crate::syntax::bring::bracketed;

const MAX_PATHS: usize = 1000;

/// Gathers the paths of messages' values that nothing in a plan reads.
pub struct Coverage {
    plan: Plan,
    unread: BTreeSet<String>,
}

impl Coverage {
    /// With no message seen yet.
    pub fn new(plan: &Plan) -> Self {
        Self { plan: plan.clone(), unread: BTreeSet::new() }
    }

    /// Looks through one message. One that is no JSON has no paths.
    pub fn add(&mut self, message: &[u8]) {
        if let Ok((json, arena)) = Reader::default().read(message) {
            self.add_json(json, arena);
        }
    }

    fn add_json<'a>(&mut self, message: Json<'a>, arena: &'a Bump) {
        let program = &*self.plan.program;
        if program.input_kind == InputKind::Values && message.is_list_of_messages() {
            for element in message.elements() {
                self.add_json(element, arena);
            }
            return;
        }
        let is_tag = |key: &&str| {
            program.policies.iter().any(|policy| match &policy.readings {
                Readings::Tags { pattern, .. } => {
                    pattern.find(key).is_some_and(|found| found.start() == 0)
                }
                _ => false,
            })
        };
        let tags: Vec<_> = message
            .members()
            .map(|(key, _)| key.text(arena))
            .filter(is_tag)
            .map(|key| [key.to_owned()])
            .collect();
        let reads =
            program.reads.iter().map(Vec::as_slice).chain(tags.iter().map(|tag| tag.as_slice()));
        walk(message, reads.collect(), "", &mut self.unread, arena);
    }

    /// The paths, in order. Of an object that nothing enters, just its own.
    pub fn unread(self) -> Vec<String> {
        self.unread.into_iter().collect()
    }
}

/// `reads` has what is left of each path that leads through `json`.
fn walk<'a>(
    json: Json<'a>,
    mut reads: Vec<&[String]>,
    path: &str,
    unread: &mut BTreeSet<String>,
    arena: &'a Bump,
) {
    let starts = |read: &[String], with: &str| read.first().is_some_and(|first| first == with);
    if !json.is(Kind::List) {
        for read in &mut reads {
            *read = &read[read.iter().take_while(|step| *step == Hop::EACH).count()..];
        }
    }
    if unread.len() >= MAX_PATHS || reads.iter().any(|read| read.is_empty()) {
        return;
    }
    let is_walked = |read: &[String]| starts(read, Hop::EACH) || starts(read, Hop::EVERY);
    let mut below = |key: &str, value, walked_as: &str| {
        let rest =
            reads.iter().filter(|read| is_walked(read) || starts(read, key)).map(|read| &read[1..]);
        let step = if reads.iter().any(|read| is_walked(read)) {
            walked_as.to_owned()
        } else {
            bracketed(key)
        };
        walk(value, rest.collect(), &(path.to_owned() + &step), unread, arena);
    };
    match json.kind() {
        Kind::Object if !reads.is_empty() || path.is_empty() => {
            for (key, value) in json.members() {
                let key = key.text(arena);
                let walked_as =
                    if value.is_container() { "[*]".to_owned() } else { bracketed(key) };
                below(key, value, &walked_as);
            }
        }
        Kind::List if !reads.is_empty() => {
            for (n, value) in json.elements().enumerate() {
                below(&n.to_string(), value, "[]");
            }
        }
        _ if path.is_empty() => {}
        _ => _ = unread.insert(path.to_owned()),
    }
}
