//! From a place in a message to the path that a policy brings it by, and the type that its values have.

use bumpalo::Bump;

use super::splice;
use super::tree::{self, Step};
use crate::exec::Reader;
use crate::infer::Guess;
use crate::json::Json;
use crate::syntax::bring::{self, bracketed};
use crate::syntax::tree::Node;

const OFFERED_PATHS: usize = 300;

/// The steps of a path to readings. `None` is a walk.
type Pattern = Vec<Option<Step>>;

/// Where a picked value is, seen from a reading.
pub(super) struct Picked {
    /// What a column brings.
    pub path: String,
    /// The column needs `"root": true`.
    pub is_root: bool,
    /// The keys that it may be named after.
    pub keys: Vec<String>,
    /// From the message to all such values.
    pattern: Pattern,
}

pub(super) fn spelled(steps: &[Step]) -> String {
    let step = |step: &Step| match step {
        Step::Key(key) => bracketed(key),
        Step::Index(index) => format!("[{index}]"),
    };
    steps.iter().map(step).collect()
}

/// One for each path of a policy's `readings`.
fn patterns(body: &Node) -> Vec<Pattern> {
    let Some(text) = body.get("readings").and_then(Node::as_str).filter(|text| !text.is_empty())
    else {
        return Vec::new();
    };
    let Some((_, paths)) = bring::chain(text).ok().filter(|_| text.starts_with(['[', '@'])) else {
        return vec![vec![Some(Step::Key(text.to_owned()))]];
    };
    let step = |&(_, step): &(&str, bring::Step<'_>)| match step {
        bring::Step::Key(key) | bring::Step::Digits(key) | bring::Step::Back(key) => {
            Some(Step::Key(key.to_owned()))
        }
        _ => None,
    };
    paths.iter().map(|path| path.steps.iter().map(step).collect()).collect()
}

fn is_same(wanted: &Step, step: &Step) -> bool {
    wanted == step
        || matches!((wanted, step), (Step::Key(digits), Step::Index(index)) if *digits == index.to_string())
}

impl Picked {
    pub fn of(body: &Node, steps: &[Step]) -> Self {
        let all = patterns(body);
        let relative = |mut pattern: Pattern| {
            // A list at the end of the path is walked.
            if pattern.last().is_some_and(Option::is_some)
                && matches!(steps.get(pattern.len()), Some(Step::Index(_)))
            {
                pattern.push(None);
            }
            let is_met = |(wanted, step): &(&Option<Step>, &Step)| {
                wanted.as_ref().is_none_or(|it| is_same(it, step))
            };
            let met = pattern.iter().zip(steps).take_while(is_met).count();
            let walks: Vec<_> =
                (0..pattern.len()).filter(|&place| pattern[place].is_none()).collect();
            let (start, depth) = match walks[..] {
                _ if met == pattern.len() => ("", met),
                [.., outer, _] if met > outer => ("@parent", outer + 1),
                _ => return None,
            };
            pattern.truncate(depth);
            Some((start, pattern))
        };
        let found = all.iter().cloned().filter_map(relative).min_by_key(|(start, _)| start.len());
        let is_root = found.is_none() && !all.is_empty();
        let (start, mut pattern) = found.unwrap_or_default();
        let rest = &steps[pattern.len()..];
        pattern.extend(rest.iter().cloned().map(Some));
        let key = |step: &Step| match step {
            Step::Key(key) => key.clone(),
            Step::Index(index) => index.to_string(),
        };
        let path = format!("{start}{}", spelled(rest));
        Self {
            path: if path.is_empty() {
                if is_root { "@root" } else { "@reading" }.to_owned()
            } else {
                path
            },
            is_root: is_root && !rest.is_empty(),
            keys: rest.iter().map(key).collect(),
            pattern,
        }
    }

    /// From its values in some JSON documents.
    pub fn guess(&self, documents: &[String]) -> Guess {
        let mut guess = Guess::new(self.keys.last().map_or("", String::as_str));
        let mut reader = Reader::default();
        for document in documents {
            let Ok((json, arena)) = reader.read(document.as_bytes()) else { continue };
            for message in tree::messages(json) {
                visit(Some(message), &self.pattern, arena, &mut |value| {
                    guess.add(value, message, arena)
                });
            }
        }
        guess
    }
}

fn children(json: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    json.elements().chain(json.members().map(|(_, value)| value))
}

/// Gives `each` the value that a pattern leads to in each reading, or `None`.
fn visit<'a>(
    json: Option<Json<'a>>,
    pattern: &[Option<Step>],
    arena: &'a Bump,
    each: &mut dyn FnMut(Option<Json<'a>>),
) {
    match pattern {
        [] => each(json),
        [None, rest @ ..] => json
            .into_iter()
            .flat_map(children)
            .for_each(|child| visit(Some(child), rest, arena, each)),
        [Some(Step::Key(key)), rest @ ..] => {
            visit(json.and_then(|it| it.get(key, arena)), rest, arena, each)
        }
        [Some(Step::Index(index)), rest @ ..] => {
            visit(json.and_then(|it| it.elements().nth(*index)), rest, arena, each)
        }
    }
}

/// The paths to the values of the first documents, as one of a text's policies would bring them.
pub(super) fn paths(text: &str, policy: usize, documents: &[String]) -> Vec<String> {
    let parsed = splice::parse(text);
    let empty = Node { span: Default::default(), data: crate::syntax::tree::Data::Null };
    let body = parsed.iter().flat_map(splice::bodies).nth(policy).unwrap_or(&empty);
    let mut paths = Vec::new();
    for branch in
        documents.iter().take(20).flat_map(|it| tree::trees(it.as_bytes()).unwrap_or_default())
    {
        branch.visit(&mut Vec::new(), &mut |value, steps| {
            if value.children.is_empty() && paths.len() < OFFERED_PATHS {
                let Picked { path, is_root, .. } = Picked::of(body, steps);
                let path = if is_root { format!("@root{path}") } else { path };
                paths.extend((!paths.contains(&path)).then_some(path));
            }
        });
    }
    paths
}
