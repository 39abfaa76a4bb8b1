//! A message as a tree to pick values from.

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use crate::Reject;
use crate::exec::Reader;
use crate::json::{Json, Kind};

const MOST_BRANCHES: usize = 2000;
const MOST_ELEMENTS: usize = 50;
const SHOWN_CHARS: usize = 300;

/// From a value to one inside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Step {
    /// Of a list.
    Index(usize),
    /// Of an object.
    Key(String),
}

/// A value, with those inside it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Branch {
    /// What leads to it from the one above. The message has none.
    pub step: Option<Step>,
    /// `object`, `list`, `string`, `number` or `constant`.
    pub kind: &'static str,
    /// As it is spelled, and cut short if it is long. An object or a list has none.
    pub text: String,
    /// The first of those inside it.
    pub children: Vec<Branch>,
    /// How many more it has.
    pub more: usize,
}

impl Branch {
    /// Gives `each` it and all that is inside it, with the steps that lead there.
    pub(super) fn visit(&self, steps: &mut Vec<Step>, each: &mut dyn FnMut(&Self, &[Step])) {
        steps.extend(self.step.clone());
        each(self, steps);
        self.children.iter().for_each(|child| child.visit(steps, each));
        steps.truncate(steps.len() - usize::from(self.step.is_some()));
    }
}

fn branch<'a>(step: Option<Step>, json: Json<'a>, arena: &'a Bump, room: &mut usize) -> Branch {
    let kind = match json.kind() {
        Kind::Object => "object",
        Kind::List => "list",
        Kind::Plain | Kind::Escaped => "string",
        Kind::Integer | Kind::Real => "number",
        Kind::Null | Kind::True | Kind::False => "constant",
    };
    let mut children = Vec::new();
    let mut more = 0;
    let members = json.members().map(|(key, value)| (Step::Key(key.text(arena).to_owned()), value));
    for (step, value) in
        members.chain(json.elements().enumerate().map(|(index, value)| (Step::Index(index), value)))
    {
        if *room == 0 || matches!(step, Step::Index(MOST_ELEMENTS..)) {
            more += 1;
        } else {
            *room -= 1;
            children.push(branch(Some(step), value, arena, room));
        }
    }
    let text = match kind {
        "object" | "list" => "",
        "string" => json.text(arena),
        _ => json.compact(arena),
    };
    Branch { step, kind, text: crate::text::shorten_to(text, SHOWN_CHARS), children, more }
}

/// The messages that a document stands for: itself, or the objects of a list.
pub(super) fn messages(json: Json<'_>) -> Vec<Json<'_>> {
    if json.is_list_of_messages() { json.elements().collect() } else { vec![json] }
}

/// A tree for each of the first messages of a JSON document.
///
/// # Errors
/// If it is no JSON.
pub fn trees(document: &[u8]) -> Result<Vec<Branch>, Reject> {
    let mut reader = Reader::default();
    let (json, arena) = reader.read(document)?;
    let mut room = MOST_BRANCHES;
    Ok(messages(json)
        .into_iter()
        .take(MOST_ELEMENTS)
        .map(|json| branch(None, json, arena, &mut room))
        .collect())
}
