//! Finds readings that a plain key cannot name: those that are nested, or keyed by an id.

use crate::syntax::bring::bracketed;

use super::names;
use super::profile::Shape;

/// A list or an object that every sample of what is above it has, with at least one reading.
pub(super) struct Walk<'p> {
    /// The keys down to it.
    pub keys: Vec<&'p str>,
    pub element: &'p Shape,
    pub is_keyed: bool,
}

impl Walk<'_> {
    pub fn path(&self) -> String {
        self.keys.iter().map(|key| bracketed(key)).collect::<String>() + "[*]"
    }
}

/// One walk or two, where they hold the substance of the messages.
pub(super) fn walks(message: &Shape) -> Vec<Walk<'_>> {
    let Some(outer) = best(message) else { return Vec::new() };
    let inner = best(outer.element);
    let is_plain = inner.is_none() && outer.keys.len() == 1 && !outer.is_keyed;
    if is_plain { Vec::new() } else { [outer].into_iter().chain(inner).collect() }
}

fn best(above: &Shape) -> Option<Walk<'_>> {
    let mut found = Vec::new();
    gather(above, Vec::new(), &mut found);
    let is_substance = |(walk, cells): &(Walk<'_>, u64)| {
        walk.keys.last().is_some_and(|key| names::is_readings(key))
            || weight(walk.element) >= above.values() - cells
    };
    found
        .into_iter()
        .filter(is_substance)
        .map(|(walk, _)| walk)
        .max_by_key(|walk| weight(walk.element))
}

/// Its values, with those in its lists.
fn weight(shape: &Shape) -> u64 {
    let members: u64 = shape.members.iter().map(|(_, member)| weight(member)).sum();
    members.max(shape.element.as_deref().map_or(0, weight)).max(shape.count)
}

/// Each walk comes with the cells that it would fill if it were not walked.
fn gather<'p>(shape: &'p Shape, keys: Vec<&'p str>, found: &mut Vec<(Walk<'p>, u64)>) {
    let is_record =
        |shape: &&Shape| shape.is_plain_object() && shape.nulls == 0 && !shape.members.is_empty();
    let is_list = shape.lists == shape.count && shape.empty_lists == 0;
    let is_object = shape.objects == shape.count;
    if is_list && let Some(element) = shape.element.as_deref().filter(is_record) {
        found.push((Walk { keys, element, is_keyed: false }, shape.values()));
    } else if is_object
        && let Some(element) = shape.entry.as_deref().filter(is_record)
        && has_ids(shape, element, &keys)
    {
        found.push((Walk { keys, element, is_keyed: true }, shape.values()));
    } else if is_object && !shape.is_incomplete {
        for (key, member) in shape.members.iter().filter(|(_, member)| member.count == shape.count)
        {
            gather(member, [keys.as_slice(), &[key]].concat(), found);
        }
    }
}

/// Whether an object's values are alike, and its keys are data and not a schema.
fn has_ids(object: &Shape, entry: &Shape, keys: &[&str]) -> bool {
    let members = &object.members;
    let filled: u64 = entry.members.iter().map(|(_, member)| member.count).sum();
    let are_alike = 3 * filled >= 2 * entry.count * entry.members.len() as u64;
    let are_ids = members.iter().all(|(key, _)| key.contains(|c: char| c.is_ascii_digit()))
        || members.iter().any(|(_, member)| member.count < object.count)
        || keys.last().is_some_and(|key| names::holds_things(key));
    members.len() > 1 && are_alike && are_ids
}
