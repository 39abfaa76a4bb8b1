//! What all samples have at each path, in bounded memory.

use crate::json::{Json, Kind};
use bumpalo::Bump;
use foldhash::HashMap;

use super::scalars::Scalars;
use super::topics::Topics;
use super::{names, times};
use crate::Timestamp;

/// Past these, an object's further keys are only noted as being there.
const MAX_KEYS: usize = 1000;
const MAX_SHAPES: usize = 20_000;
const LONGEST_KEY: usize = 200;
/// How deep readings are looked for. Each level of objects doubles the work.
const DEEPEST_READINGS: usize = 4;

#[derive(Default)]
pub struct Profile {
    pub(super) root: Shape,
    pub topics: Topics,
    shapes: usize,
}

/// The values at one path.
#[derive(Default)]
pub(super) struct Shape {
    pub count: u64,
    pub nulls: u64,
    pub objects: u64,
    pub lists: u64,
    pub empty_lists: u64,
    /// In the order in which they were first seen.
    pub members: Vec<(String, Shape)>,
    places: HashMap<String, usize>,
    /// Some key is not among `members`.
    pub is_incomplete: bool,
    /// All elements of its lists.
    pub element: Option<Box<Shape>>,
    /// All values of its objects, while those are objects themselves.
    pub entry: Option<Box<Shape>>,
    has_other_value: bool,
    pub scalars: Scalars,
    /// Of a top-level key: a bit for the place of each list that a message has had beside it.
    pub seen_with: u128,
}

impl Profile {
    pub fn add<'a>(&mut self, message: Json<'a>, arena: &'a Bump) {
        if message.is_list_of_messages() {
            for element in message.elements() {
                self.add(element, arena);
            }
            return;
        }
        let mut times = Vec::new();
        times::gather(message, "", &mut times, arena);
        self.root.add(message, 0, &mut self.shapes, &times, arena);
        let Shape { members, places, .. } = &mut self.root;
        let place = |key: Json<'a>| places.get(key.text(arena)).copied();
        let lists = message.members().filter(|(_, value)| value.kind() == Kind::List);
        let bits = lists
            .filter_map(|(key, _)| 1_u128.checked_shl(place(key)? as u32))
            .fold(0, |bits, bit| bits | bit);
        if bits != 0 {
            for index in message.members().filter_map(|(key, _)| place(key)) {
                members[index].1.seen_with |= bits;
            }
        }
    }

    pub fn messages(&self) -> u64 {
        self.root.count
    }
}

impl Shape {
    fn add<'a>(
        &mut self,
        json: Json<'a>,
        depth: usize,
        shapes: &mut usize,
        times: &[Timestamp],
        arena: &'a Bump,
    ) {
        self.count += 1;
        self.scalars.add(json, times, arena);
        match json.kind() {
            Kind::Null => self.nulls += 1,
            Kind::List => {
                self.lists += 1;
                self.empty_lists += u64::from(json.elements().next().is_none());
                if (1..=DEEPEST_READINGS).contains(&depth) {
                    for element in json.elements() {
                        self.element.get_or_insert_default().add(
                            element,
                            depth + 1,
                            shapes,
                            times,
                            arena,
                        );
                    }
                }
            }
            Kind::Object => {
                self.objects += 1;
                let members = json.distinct_members(arena);
                self.has_other_value |= depth > DEEPEST_READINGS
                    || members.is_empty()
                    || members.iter().any(|(_, value)| value.kind() != Kind::Object);
                if self.has_other_value {
                    self.entry = None;
                }
                for (usual, &(key, value)) in members.iter().enumerate() {
                    if !self.has_other_value {
                        self.entry.get_or_insert_default().add(
                            value,
                            depth + 1,
                            shapes,
                            times,
                            arena,
                        );
                    }
                    match self.place(key, usual, shapes) {
                        Some(place) => {
                            self.members[place].1.add(value, depth + 1, shapes, times, arena)
                        }
                        None => self.is_incomplete = true,
                    }
                }
            }
            _ => {}
        }
    }

    fn place(&mut self, key: &str, usual: usize, shapes: &mut usize) -> Option<usize> {
        if self.members.get(usual).is_some_and(|(known, _)| known == key) {
            return Some(usual);
        }
        if let Some(&place) = self.places.get(key) {
            return Some(place);
        }

        let fits =
            self.members.len() < MAX_KEYS && *shapes < MAX_SHAPES && key.len() <= LONGEST_KEY;
        if !fits || !names::is_addressable(key) {
            return None;
        }
        *shapes += 1;
        self.places.insert(key.to_owned(), self.members.len());
        self.members.push((key.to_owned(), Shape::default()));
        Some(self.members.len() - 1)
    }

    /// Whether it is always an object or null, and all of its keys are known.
    pub fn is_plain_object(&self) -> bool {
        self.objects > 0 && self.objects + self.nulls == self.count && !self.is_incomplete
    }

    /// How many cells it would fill in all.
    pub fn values(&self) -> u64 {
        if self.members.is_empty() {
            self.count
        } else {
            self.members.iter().map(|(_, shape)| shape.values()).sum()
        }
    }
}
