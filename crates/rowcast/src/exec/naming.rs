//! From a signature to the names of its cells, with clashes settled.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::layout::Token;
use crate::code::Code;
use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::plan::{Action, CellRule, Hop, Path, Place, Policy, Source, Star, Start};
use crate::reject::Reject;
use crate::row::Spelling;
use crate::text::shorten;
use crate::value::{ColumnType, name};

/// A row's further clashes are renamed all the same.
const WARNED_CLASHES: usize = 10;

pub(super) fn too_many_names() -> Reject {
    let message = "the column names that `*` makes of this message are too long in all";
    Reject::new(
        Code::TooLarge,
        message,
        "send shorter keys, or store the object as one varchar column",
    )
}

/// A cell and what decides its name.
#[derive(Default)]
pub(super) struct Leaf<'s> {
    pub column_type: Option<ColumnType>,
    excluded: Option<&'s Regex>,
    pub name: String,
    pub cell: u32,
    /// Of a declared column.
    pub rule: Option<&'s CellRule>,
    /// These are of a `*` cell. It has no start unless a path could reach it.
    start: Option<Start>,
    pub keys: Vec<&'s str>,
    /// It is a top-level key, spelled exactly like its name.
    is_exact: bool,
    /// A clash in its row has given it a suffix.
    is_renamed: bool,
    /// It has no cell, and only keeps its name and its key from a `*`.
    is_unstored: bool,
}

impl Leaf<'_> {
    pub fn spelling(&self, place: usize) -> Option<Spelling> {
        let is_mark = |c: char| !c.is_alphanumeric() && c != '_';
        let has_marks = self.keys.iter().any(|key| key.contains(is_mark));
        (has_marks && !self.is_exact && !self.is_renamed).then(|| {
            let text = self.keys.join(".");
            let marks = name::essence(&text).matches(is_mark).collect();
            Spelling { place, text, marks }
        })
    }

    pub fn is_excluded(&self) -> bool {
        self.is_unstored || self.excluded.is_some_and(|names| names.is_match(&self.name))
    }
}

/// A `*` value as its signature describes it.
enum Shape<'s> {
    Cell(u32),
    Object(Vec<Member<'s>>),
}

struct Member<'s> {
    label: &'s str,
    keys: Vec<&'s str>,
    start: Option<Start>,
    shape: Shape<'s>,
}

struct Signature<'s> {
    rest: &'s [u8],
    cells: u32,
}

impl<'s> Signature<'s> {
    fn take(&mut self, length: usize) -> &'s [u8] {
        self.rest.split_off(..length).unwrap_or_default()
    }

    fn eat(&mut self, token: Token) -> bool {
        let is_next = self.rest.first() == Some(&(token as u8));
        if is_next {
            self.take(1);
        }
        is_next
    }

    fn number(&mut self) -> usize {
        self.take(4).try_into().map_or(0, u32::from_le_bytes) as usize
    }

    fn text(&mut self) -> &'s str {
        let length = self.number();
        std::str::from_utf8(self.take(length)).unwrap_or_default()
    }

    fn cell(&mut self) -> u32 {
        self.cells += 1;
        self.cells - 1
    }

    /// The members up to the next Close. A repeated key has its first place and its last value.
    fn members(&mut self, start: Option<Start>, listed: &'s [Path]) -> Vec<Member<'s>> {
        let mut members: Vec<Member<'s>> = Vec::new();
        let mut places = HashMap::default();
        loop {
            let mut path_text = None;
            let (label, keys, start) = if self.eat(Token::Key) {
                let key = self.text();
                (key, vec![key], start)
            } else if self.eat(Token::Listed) {
                let path = &listed[self.number()];
                path_text = start_of(path).is_none().then_some(&path.text);
                let keys: Vec<_> = path.keys.iter().map(String::as_str).collect();
                (
                    keys.iter().rfind(|key| **key != Hop::EVERY).copied().unwrap_or("value"),
                    keys,
                    start_of(path),
                )
            } else if self.eat(Token::Tag) {
                (self.text(), vec![self.text()], Some(Start::Message))
            } else if self.eat(Token::Named) {
                let name = self.text();
                (name, vec![name], None)
            } else if self.eat(Token::Bare) {
                ("value", vec!["value"], None)
            } else {
                self.eat(Token::Close);
                return members;
            };
            let shape = if self.eat(Token::Open) {
                Shape::Object(self.members(start, &[]))
            } else {
                Shape::Cell(self.cell())
            };
            match places.entry((keys.clone(), start, path_text)) {
                Entry::Occupied(place) => {
                    members[*place.get()] = Member { label, keys, start, shape }
                }
                Entry::Vacant(place) => {
                    place.insert(members.len());
                    members.push(Member { label, keys, start, shape });
                }
            }
        }
    }
}

fn start_of(path: &Path) -> Option<Start> {
    match path.place {
        Place::At(slot) | Place::FileSize(slot) => Some(slot.start),
        _ => None,
    }
}

/// The cells that a signature stands for, its notes, and how many of both were made, those of
/// repeated keys too.
pub(super) fn leaves<'s>(
    policy: &'s Policy,
    set: u32,
    signature: &'s [u8],
) -> Result<(Vec<Leaf<'s>>, Vec<u32>, u32), Reject> {
    let mut signature = Signature { rest: signature, cells: 0 };
    let mut leaves = Vec::new();
    let mut notes = Vec::new();
    let mut name_bytes = 0;
    for column in &policy.sets[set as usize].columns {
        let alternative = if column.varies { signature.number() } else { 0 };
        let Some(definition) = column.alternatives.get(alternative) else { continue };
        let column_type = definition.action.rule().and_then(|rule| rule.column_type);
        let members = match &definition.action {
            Action::Nothing => continue,
            Action::Cell(rule) => {
                let name = column.name.clone();
                let is_unstored = !definition.is_stored;
                let cell = if is_unstored { 0 } else { signature.cell() };
                let rule = Some(rule);
                leaves.push(Leaf { name, cell, rule, column_type, is_unstored, ..Leaf::default() });
                continue;
            }
            Action::Note(_) => {
                notes.push(signature.cell());
                continue;
            }
            Action::Star(Star::Every { start, .. }) => signature.members(Some(*start), &[]),
            Action::Star(Star::Listed { paths, .. }) => signature.members(None, paths),
            Action::Star(Star::Fields { .. }) => {
                while signature.eat(Token::Field) {
                    let key = signature.text();
                    let cell = signature.cell();
                    leaves.push(Leaf {
                        name: key.to_owned(),
                        cell,
                        keys: vec![key],
                        is_exact: true,
                        ..Leaf::default()
                    });
                    notes.push(signature.cell());
                }
                signature.members(None, &[])
            }
            Action::Star(Star::Tags | Star::Named { .. }) => signature.members(None, &[]),
        };
        let prefix = definition.names.prefix.as_deref();
        let mut flattened = Vec::new();
        let is_listed = matches!(definition.action, Action::Star(Star::Listed { .. }));
        for member in members {
            match (member, prefix) {
                (Member { keys, shape: Shape::Object(inner), .. }, Some(prefix)) if is_listed => {
                    flatten(inner, prefix, &keys, &mut flattened, &mut name_bytes)
                }
                (member, Some(prefix)) if !is_listed => {
                    flatten(vec![member], prefix, &[], &mut flattened, &mut name_bytes)
                }
                (member, _) => flatten(vec![member], "", &[], &mut flattened, &mut name_bytes),
            }?;
        }
        let excluded = definition.names.excluded.as_ref();
        leaves.extend(
            flattened
                .into_iter()
                .map(|leaf| Leaf { column_type, excluded, ..leaf })
                .filter(|leaf| !leaf.is_excluded()),
        );
    }
    Ok((leaves, notes, signature.cells))
}

fn flatten<'s>(
    members: Vec<Member<'s>>,
    prefix: &str,
    above: &[&'s str],
    leaves: &mut Vec<Leaf<'s>>,
    name_bytes: &mut usize,
) -> Result<(), Reject> {
    for Member { label, keys, start, shape } in members {
        let lowered = name::lowered(label);
        let name = format!("{prefix}{}", if lowered.is_empty() { "_" } else { &lowered });
        *name_bytes += name.len();
        if *name_bytes > limits::COLUMN_NAME_BYTES {
            return Err(too_many_names());
        }
        let keys = [above, &keys].concat();
        match shape {
            Shape::Object(members) => flatten(members, &(name + "_"), &keys, leaves, name_bytes)?,
            Shape::Cell(cell) => {
                let is_exact = above.is_empty() && name == label;
                leaves.push(Leaf { name, cell, start, keys, is_exact, ..Leaf::default() });
            }
        }
    }
    Ok(())
}

/// Leaves out the keys that declared columns already hold, and renames all others that clash.
pub(super) fn resolve_name_collisions(
    leaves: &mut Vec<Leaf<'_>>,
    policy: &str,
    warnings: &mut Vec<Diagnostic>,
) {
    let rules: HashMap<_, _> = leaves
        .iter()
        .filter_map(|leaf| leaf.rule.map(|rule| (leaf.name.to_lowercase(), rule)))
        .collect();
    leaves.retain(|leaf| {
        let Some(CellRule { source: Source::Bring { bring, .. }, .. }) = rules.get(&leaf.name)
        else {
            return true;
        };
        let is_held = |path: &Path| start_of(path) == leaf.start && path.keys == leaf.keys;
        leaf.start.is_none() || !bring.only_path().is_some_and(is_held)
    });

    let mut claims: HashMap<String, usize> = rules.keys().map(|name| (name.clone(), 1)).collect();
    for leaf in leaves.iter().filter(|leaf| leaf.rule.is_none()) {
        *claims.entry(leaf.name.clone()).or_default() += 1;
    }
    let mut claimed = HashSet::default();
    let mut renamed = 0;
    for leaf in leaves.iter_mut().filter(|leaf| leaf.rule.is_none()) {
        let may_keep = leaf.is_exact && !rules.contains_key(&leaf.name);
        if claims[&leaf.name] == 1 || may_keep && claimed.insert(leaf.name.clone()) {
            continue;
        }
        let path = leaf.keys.join(".");
        let stem = name::suffixed(&leaf.name, &path);
        let mut free = stem.clone();
        // Counting on from the stem's last number keeps many equal stems linear.
        while claims.contains_key(&free) {
            let next = claims.entry(format!("{stem}#")).or_insert(1);
            *next += 1;
            free = format!("{stem}_{next}");
        }
        claims.insert(free.clone(), 1);
        renamed += 1;
        if renamed <= WARNED_CLASHES {
            let key = shorten(&path);
            let wanted = shorten(&leaf.name);
            let given = shorten(&free);
            let message = format!(
                "the key `{key}` is stored as `{given}`, because `{wanted}` is not its alone"
            );
            let help = "to choose its name, list the keys that `*` brings, and declare a column \
                        for this one";
            let mut warning = Diagnostic::warning(Code::NameCollision, message).with_help(help);
            warning.policy = Some(policy.to_owned());
            warning.field = Some(given);
            warnings.push(warning);
        }
        leaf.name = free;
        leaf.is_renamed = true;
    }
}
