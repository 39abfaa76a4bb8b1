//! The edits of `set policy`.

use super::build::Build;
use super::load;
use crate::code::Code;
use crate::compiler::Compiler;
use crate::diagnostic::CompileError;
use crate::limits;
use crate::syntax::bring::{self, Path, Step};
use crate::syntax::relaxed::Reader;
use crate::syntax::tree::{Data, Member, Node};
use crate::syntax::{Cast, SyntaxError, Text, token};

/// The text inside the quotes that `word` stands in. Only an escaped quote is decoded.
pub(super) fn unquoted(word: &str) -> Option<String> {
    match (token::verbatim(word), token::string(word)) {
        (Ok(("", inside)), _) => Some(inside.to_owned()),
        (_, Ok(("", decoded))) => Some(decoded),
        _ => None,
    }
}

/// A bare word is a string, unless it is `null` or has a cast.
pub(super) fn typed(node: Node, word: &str) -> Node {
    let data = match Cast::split(word) {
        _ if node.as_str() != Some(word) => node.data,
        ("null", None) => Data::Null,
        (stem, cast) => load::bound(stem, Some(stem), cast),
    };
    Node { span: node.span, data }
}

/// Sets, or appends to, what `path` leads to. What is missing on the way starts as `{}`.
pub(super) fn apply<'a>(
    root: &mut Node,
    text: Text<'a>,
    path: &Path<'a>,
    value: Node,
    appends: bool,
) -> Result<(), SyntaxError<'a>> {
    if path.steps.len() + value.depth() + usize::from(appends) > limits::DEPTH {
        return Err(SyntaxError::new(
            path.text,
            "this is nested more than 128 levels deep",
            "flatten it",
        ));
    }
    let mut node = root;
    for &(written, step) in &path.steps {
        let span = text.span(written);
        if matches!(node.data, Data::Null) {
            node.data = Data::Object(Vec::new());
        }
        let key = match step {
            Step::Key(key) | Step::Digits(key) | Step::Back(key) => key,
            Step::ReadingKey => "@key",
            Step::ReadingIndex => "@index",
            Step::Every => "*",
            Step::Each => "",
        };
        node = match &mut node.data {
            Data::Object(members) => {
                let place =
                    members.iter().position(|member| member.key == key).unwrap_or(members.len());
                if place == members.len() {
                    let value = Node { span, data: Data::Null };
                    members.push(Member { key: key.to_owned(), key_span: span, value });
                }
                &mut members[place].value
            }
            Data::List(items) => {
                key.parse().ok().and_then(|n: usize| items.get_mut(n)).ok_or_else(|| {
                    SyntaxError::new(
                        written,
                        "the list has no such element",
                        "elements are numbered from 0",
                    )
                })?
            }
            _ => {
                return Err(SyntaxError::new(
                    written,
                    "what comes before this is no object",
                    "set it to {} first",
                ));
            }
        };
    }
    match &mut node.data {
        _ if !appends => *node = value,
        Data::List(items) => items.push(value),
        Data::Null => node.data = Data::List(vec![value]),
        _ => {
            return Err(SyntaxError::new(
                path.text,
                "this is no list to append to",
                "set it to [] first",
            ));
        }
    }
    Ok(())
}

/// A policy's JSON after `set policy … PATH = VALUE`, or with `appends`, `PATH + VALUE`.
pub fn edited(
    name: &str,
    policy: &[u8],
    path: &str,
    value: &str,
    appends: bool,
) -> Result<String, CompileError> {
    let options = Compiler::new();
    let mut build = Build::new(&options);
    let result = edit_text(&mut build, name, policy, path, value, appends);
    build.finish()?;
    Ok(result.unwrap_or_default())
}

fn edit_text(
    build: &mut Build<'_>,
    name: &str,
    policy: &[u8],
    path: &str,
    value: &str,
    appends: bool,
) -> Option<String> {
    let (file, source) = build.add_file(name, policy)?;
    let mut root = build.document(Text { file, whole: &source.text })?;

    let (file, source) = build.add_file("VALUE", value.as_bytes())?;
    let text = Text { file, whole: &source.text };
    let word = source.text.as_str();
    let no_variable = |name: &str, _| load::bound(name, None, None);
    let string = |string| Node { span: text.span(word), data: Data::String(string) };
    let value = match Reader::new(text, &no_variable).document(word) {
        Ok((_, node)) if word.starts_with(['{', '[']) => node,
        Err(_) if word.starts_with('{') => build.document(text)?,
        _ => typed(string(unquoted(word).unwrap_or_else(|| word.to_owned())), word),
    };
    build.unbound_in(&value);

    let (file, source) = build.add_file("PATH", path.trim().as_bytes())?;
    let text = Text { file, whole: &source.text };
    let applied = match bring::path(&source.text) {
        Ok(("", path)) if path.anchor.is_none() => apply(&mut root, text, &path, value, appends),
        _ => Err(SyntaxError::new(
            &source.text,
            "this is not a path",
            "write keys in brackets: [mapping][table]",
        )),
    };
    match applied {
        Ok(()) => Some(root.pretty()),
        Err(error) => build.error(Code::Syntax, text.span(error.at), error.message, error.help),
    }
}
