//! Where values are found.

/// What a path starts at. It indexes the two tables of found values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    LastTopicLevel,
    /// A group of the pattern that the row's tag matched.
    Group(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Path {
    pub place: Place,
    /// As the policy writes it.
    pub text: String,
    pub keys: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Term {
    Text(String),
    /// The first path that has a value counts.
    Chain(Vec<Path>),
}

#[derive(Clone, Debug)]
pub(crate) struct Bring {
    /// The slot, where the bring is one plain path: most are, and this spares them the terms.
    pub slot: Option<Slot>,
    pub terms: Vec<Term>,
    /// As the policy writes it.
    pub text: String,
}

impl Bring {
    pub fn new(terms: Vec<Term>, text: &str) -> Self {
        let mut bring = Self { slot: None, terms, text: text.trim().to_owned() };
        if let Some(&Path { place: Place::At(slot), .. }) = bring.only_path() {
            bring.slot = Some(slot);
        }
        bring
    }

    pub fn of(path: Path) -> Self {
        let text = path.text.clone();
        Self::new(vec![Term::Chain(vec![path])], &text)
    }

    pub fn only_path(&self) -> Option<&Path> {
        match self.terms.as_slice() {
            [Term::Chain(paths)] if paths.len() == 1 => paths.first(),
            _ => None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.terms.iter().flat_map(|term| match term {
            Term::Text(_) => &[],
            Term::Chain(paths) => paths.as_slice(),
        })
    }

    /// Whether it gives the same for every row of a message.
    pub fn reads_only_message(&self) -> bool {
        self.paths().all(|path| matches!(path.place, Place::At(Slot { start: Start::Message, .. })))
    }
}
