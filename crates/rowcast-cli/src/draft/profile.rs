//! What all samples have at each path, in bounded memory.

use foldhash::HashMap;
use rowcast::internal::{Arena, Json, Kind};

use super::names;
use super::scalars::Scalars;

/// Past these, an object's further keys are only noted as being there.
const MOST_KEYS: usize = 1000;
const MOST_SHAPES: usize = 20_000;
const LONGEST_KEY: usize = 200;

#[derive(Default)]
pub struct Profile {
    pub(super) root: Shape,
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
    is_incomplete: bool,
    /// Kept only for a top-level list, which alone can be the readings.
    pub element: Option<Box<Shape>>,
    pub scalars: Scalars,
}

impl Profile {
    pub fn add(&mut self, message: Json<'_>, arena: &Arena) {
        if message.is_list_of_messages() {
            message.elements().for_each(|element| self.add(element, arena));
        } else {
            self.root.add(message, 0, &mut self.shapes, arena);
        }
    }

    pub fn messages(&self) -> u64 {
        self.root.count
    }
}

impl Shape {
    fn add(&mut self, json: Json<'_>, depth: usize, shapes: &mut usize, arena: &Arena) {
        self.count += 1;
        self.scalars.add(json, arena);
        match json.kind() {
            Kind::Null => self.nulls += 1,
            Kind::List => {
                self.lists += 1;
                self.empty_lists += u64::from(json.elements().next().is_none());
                for element in json.elements().filter(|_| depth == 1) {
                    self.element.get_or_insert_default().add(element, depth + 1, shapes, arena);
                }
            }
            Kind::Object => {
                self.objects += 1;
                for (usual, &(key, value)) in json.distinct_members(arena).iter().enumerate() {
                    match self.place(key, usual, shapes) {
                        Some(place) => self.members[place].1.add(value, depth + 1, shapes, arena),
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
        self.places.get(key).copied().or_else(|| {
            let fits =
                self.members.len() < MOST_KEYS && *shapes < MOST_SHAPES && key.len() <= LONGEST_KEY;
            (fits && names::is_addressable(key)).then(|| {
                *shapes += 1;
                self.places.insert(key.to_owned(), self.members.len());
                self.members.push((key.to_owned(), Shape::default()));
                self.members.len() - 1
            })
        })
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
