//! A policy as a tree of JSON values, each with its place in the text.

use super::Span;
use crate::json::write_string;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub span: Span,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub(crate) enum Data {
    Null,
    Bool(bool),
    /// As it is spelled.
    Number(String),
    String(String),
    List(Vec<Node>),
    /// Each key once.
    Object(Vec<Member>),
    /// A variable that gave no value. It is an error only if something reads it.
    Unbound(Unbound),
}

#[derive(Clone, Debug)]
pub(crate) struct Unbound {
    pub name: String,
    /// The variable's text, where it is set but does not suit its cast.
    pub miscast: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub key: String,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    pub fn as_str(&self) -> Option<&str> {
        if let Data::String(text) = &self.data { Some(text) } else { None }
    }

    /// A string's or a number's text.
    pub fn as_text(&self) -> Option<&str> {
        if let Data::String(text) | Data::Number(text) = &self.data { Some(text) } else { None }
    }

    /// A boolean, or a string that spells one.
    pub fn as_flag(&self) -> Option<bool> {
        match &self.data {
            Data::Bool(flag) => Some(*flag),
            Data::String(text) => text.to_ascii_lowercase().parse().ok(),
            _ => None,
        }
    }

    /// Where the value starts: a container's bracket, or all of any other value.
    pub fn opening(&self) -> Span {
        let is_container = matches!(self.data, Data::List(_) | Data::Object(_));
        Span { end: if is_container { self.span.start + 1 } else { self.span.end }, ..self.span }
    }

    /// Calls `visitor` with this value and each inside it, and the number of containers around it.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Node, usize)) {
        let mut open = vec![(self, 0)];
        while let Some((node, depth)) = open.pop() {
            visitor(node, depth);
            open.extend(node.members().iter().map(|member| (&member.value, depth + 1)));
            if let Data::List(items) = &node.data {
                open.extend(items.iter().map(|item| (item, depth + 1)));
            }
        }
    }

    pub fn depth(&self) -> usize {
        let mut deepest = 0;
        self.visit(&mut |_, depth| deepest = deepest.max(depth));
        deepest
    }

    /// An object's members; none for any other value.
    pub fn members(&self) -> &[Member] {
        if let Data::Object(members) = &self.data { members } else { &[] }
    }

    /// A list's elements, or any other value as a list of one.
    pub fn one_or_many(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { std::slice::from_ref(self) }
    }

    pub fn is_object(&self) -> bool {
        matches!(self.data, Data::Object(_))
    }

    pub fn is_policy(&self) -> bool {
        self.member("mapping").or_else(|| self.member("transform")).is_some()
    }

    pub fn member(&self, key: &str) -> Option<&Member> {
        self.members().iter().find(|member| member.key == key)
    }

    /// An attribute. One that is null is absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.member(key).map(|member| &member.value).filter(|node| !matches!(node.data, Data::Null))
    }

    /// The value's type, for a sentence.
    pub fn described(&self) -> &'static str {
        match self.data {
            Data::Null => "null",
            Data::Bool(_) => "a boolean",
            Data::Number(_) => "a number",
            Data::String(_) => "a string",
            Data::List(_) => "a list",
            Data::Object(_) => "an object",
            Data::Unbound(_) => "an unset variable",
        }
    }

    /// The value as compact JSON, with keys as written.
    pub fn compact(&self) -> String {
        let mut out = Vec::new();
        self.write(&mut out, Style::Compact);
        String::from_utf8_lossy(&out).into_owned()
    }

    /// The value as indented JSON, with each column's definition on a line of its own.
    pub fn pretty(&self) -> String {
        let mut out = Vec::new();
        self.write(&mut out, Style::Lines(0));
        String::from_utf8_lossy(&out).into_owned() + "\n"
    }

    fn write(&self, out: &mut Vec<u8>, style: Style) {
        match &self.data {
            Data::Null => out.extend(b"null"),
            Data::Bool(flag) => out.extend(flag.to_string().bytes()),
            Data::Number(spelling) => out.extend(spelling.bytes()),
            Data::String(text) => write_string(out, text),
            Data::Unbound(variable) => out.extend(format!("!{}", variable.name).bytes()),
            Data::List(items) => {
                write_items(out, *b"[]", items.iter().map(|item| (None, item)), style)
            }
            Data::Object(members) => {
                let items = members.iter().map(|member| (Some(member.key.as_str()), &member.value));
                write_items(out, *b"{}", items, style);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Compact,
    /// On one line, with spaces.
    Spaced,
    /// An item on each line, at this depth.
    Lines(usize),
}

fn write_items<'n>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = (Option<&'n str>, &'n Node)> + Clone,
    style: Style,
) {
    /// The depth of a column's definition: in `schema`, in `mapping`, in the policy.
    const DEFINITION: usize = 3;
    let has_containers =
        items.clone().any(|(_, item)| matches!(item.data, Data::List(_) | Data::Object(_)));
    let style = match style {
        Style::Lines(depth) if !has_containers || open == b'{' && depth >= DEFINITION => {
            Style::Spaced
        }
        other => other,
    };
    let new_line =
        |out: &mut Vec<u8>, depth| out.extend(format!("\n{}", "  ".repeat(depth)).bytes());
    out.push(open);
    for (n, (key, item)) in items.enumerate() {
        if n > 0 {
            out.push(b',');
        }
        match style {
            Style::Lines(depth) => new_line(out, depth + 1),
            Style::Spaced if n > 0 => out.push(b' '),
            _ => {}
        }
        if let Some(key) = key {
            write_string(out, key);
            out.extend(if style == Style::Compact { ":" } else { ": " }.bytes());
        }
        item.write(
            out,
            if let Style::Lines(depth) = style { Style::Lines(depth + 1) } else { style },
        );
    }
    if let Style::Lines(depth) = style {
        new_line(out, depth);
    }
    out.push(close);
}
