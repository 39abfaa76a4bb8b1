//! Where values are found.

/// What a path starts at. It indexes the two tables of found values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Start {
    Message = 0,
    Reading = 1,
}

/// A path's place in one of the two selectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub start: Start,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    At(Slot),
    /// The first, or where that is absent, the second.
    Either(Slot, Slot),
    /// The slot, or where that is absent, the size of the row's last blob.
    FileSize(Slot),
    /// The message or the reading itself.
    Whole(Start),
    Topic,
    /// The topic's levels from the first of these to before the second. A negative one counts from
    /// the end.
    TopicLevels(i32, Option<i32>),
    /// The path's hops are followed for each row, since no selector can find it.
    Followed(Base),
    Key,
    Index,
    /// The key of what the walk chose that is so many above the reading's.
    ParentKey(usize),
    Received,
    /// What the message was decoded from, and the unit that this gives its timestamp.
    Format,
    FormatUnit,
    /// A group of the pattern that the row's tag matched.
    Group(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Message,
    Reading,
    /// The message, or where the path is absent there, the reading.
    Either,
    /// What the walk chose that is so many above the reading's, or else the message.
    Parent(usize),
    /// What came with the message, such as a Kafka record's key and headers.
    Record,
    /// The row that this one of the policy's lookups has for the reading.
    Lookup(u32),
}

/// One step from a value to one inside it.
#[derive(Clone, Debug)]
pub(crate) enum Hop {
    /// A key of an object; and with a place, also that element of a list.
    Key(String, Option<i64>),
    /// The cell at this place in a row of a CSV.
    Cell(u32),
    /// By the reading's own key, and its own position.
    ReadingKey,
    ReadingIndex,
    /// Each element or value. Only readings take this, and the next.
    Every,
    /// Each element of a list, or else the value itself.
    Each,
}

impl Hop {
    /// In a pattern, these stand for any child.
    pub const EVERY: &str = "\0*";
    pub const EACH: &str = "\0";

    pub fn is_walk(&self) -> bool {
        matches!(self, Self::Every | Self::Each)
    }

    /// The key that it reads, or what stands for any.
    pub fn pattern(&self) -> String {
        match self {
            Self::Key(key, place) if place.is_none_or(|place| place >= 0) => key,
            Self::Each => Self::EACH,
            _ => Self::EVERY,
        }
        .to_owned()
    }
}

/// A path to readings. Unless it is empty, it ends in a walk.
#[derive(Debug)]
pub(crate) struct Walk {
    pub hops: Vec<Hop>,
    /// For people: the part before the first walk, and all of it.
    pub head: Path,
    pub text: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Path {
    pub place: Place,
    /// As the policy writes it.
    pub text: String,
    pub keys: Vec<String>,
    /// Only [`Place::Followed`] has any.
    pub hops: Vec<Hop>,
}

impl Path {
    pub fn new(place: Place, text: impl Into<String>, keys: Vec<String>) -> Self {
        Self { place, text: text.into(), keys, hops: Vec::new() }
    }

    #[inline]
    pub fn lookup(&self) -> Option<u32> {
        if let Place::Followed(Base::Lookup(lookup)) = self.place { Some(lookup) } else { None }
    }

    fn is_text(&self) -> bool {
        use Place::*;
        matches!(
            self.place,
            Topic | TopicLevels(..) | Key | ParentKey(_) | Format | FormatUnit | Group(_)
        )
    }

    /// Whether it leads to a part of the payload, and not of what came with that.
    pub fn is_in_message(&self) -> bool {
        match self.place {
            Place::At(_) | Place::Either(..) | Place::FileSize(_) | Place::Whole(_) => true,
            Place::Followed(base) => !matches!(base, Base::Record | Base::Lookup(_)),
            _ => false,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Term {
    Text(String),
    /// The first path that has a value counts.
    Chain(Vec<Path>),
}

/// What a bring gives where it finds anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gives {
    /// It is a chain of paths into the message.
    Json,
    /// It is one path to the topic, a key or the like.
    Text,
    Any,
}

#[derive(Clone, Debug)]
pub(crate) struct Bring {
    /// The slot, where the bring is one plain path: most are, and this spares them the terms.
    pub slot: Option<Slot>,
    pub terms: Vec<Term>,
    pub has_lookup: bool,
    pub gives: Gives,
    /// As the policy writes it.
    pub text: String,
}

impl Bring {
    pub fn new(terms: Vec<Term>, text: &str) -> Self {
        let mut bring = Self {
            slot: None,
            terms,
            has_lookup: false,
            gives: Gives::Any,
            text: text.trim().to_owned(),
        };
        let has_lookup = bring.paths().any(|path| path.lookup().is_some());
        bring.has_lookup = has_lookup;
        if let Some(&Path { place: Place::At(slot), .. }) = bring.only_path() {
            bring.slot = Some(slot);
        }
        let is_json =
            |path: &Path| path.is_in_message() && !matches!(path.place, Place::FileSize(_));
        bring.gives = match bring.chain() {
            [path] if path.is_text() => Gives::Text,
            paths @ [_, ..] if paths.iter().all(is_json) => Gives::Json,
            _ => Gives::Any,
        };
        bring
    }

    pub fn of(path: Path) -> Self {
        let text = path.text.clone();
        Self::new(vec![Term::Chain(vec![path])], &text)
    }

    /// Its paths, if it is one chain.
    #[inline(always)]
    pub fn chain(&self) -> &[Path] {
        if let [Term::Chain(paths)] = &self.terms[..] { paths } else { &[] }
    }

    pub fn only_path(&self) -> Option<&Path> {
        if let [path] = self.chain() { Some(path) } else { None }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.terms.iter().flat_map(|term| match term {
            Term::Text(_) => &[],
            Term::Chain(paths) => paths.as_slice(),
        })
    }

    /// What the policy itself writes has a point, whatever the message's decimal mark is.
    pub fn writes_a_point(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::Text(text) if text.contains('.')))
    }

    /// Whether it gives the same for every row of a message.
    pub fn reads_only_message(&self) -> bool {
        self.paths().all(|path| matches!(path.place, Place::At(Slot { start: Start::Message, .. })))
    }
}
