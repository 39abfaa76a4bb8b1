//! Follows an AnyLog deployment script, to find the policies and subscriptions that it defines.

use std::cell::Cell;

use foldhash::{HashMap, HashSet};

use super::build::Build;
use super::load::{self, Declared, Loaded};
use super::{edit, inline};
use crate::code::Code;
use crate::diagnostic::SourceFile;
use crate::limits;
use crate::syntax::command::{self, Line};
use crate::syntax::expr::keyword;
use crate::syntax::relaxed::Reader;
use crate::syntax::tree::{Data, Node, Unbound};
use crate::syntax::{Cast, Span, SyntaxError, Text, finish, token};
use crate::text::shorten;
use crate::value::name;

const NESTED_FILES: usize = 64;
/// Copies of variables can double with each line.
const COPIED_BYTES: usize = 256 << 20;

pub(super) struct Script<'b, 'c> {
    pub build: &'b mut Build<'c>,
    pub loaded: &'b mut Loaded,
    variables: HashMap<String, Node>,
    /// The variables that have changed since they were last taken as policies, with when.
    unsaved: HashMap<String, usize>,
    /// Each policy, with when it was first written.
    policies: HashMap<String, (usize, Declared)>,
    lines: usize,
    processed: HashSet<String>,
    copied: Cell<usize>,
}

pub(super) fn read(build: &mut Build<'_>, loaded: &mut Loaded, file: u32, source: &SourceFile) {
    let subscriptions = loaded.subscriptions.len();
    let mut script = Script {
        build,
        loaded,
        variables: HashMap::default(),
        unsaved: HashMap::default(),
        policies: HashMap::default(),
        lines: 0,
        processed: HashSet::default(),
        copied: Cell::new(0),
    };
    script.is_new(source);
    script.file(file, source, 0);

    let mut unsaved: Vec<_> =
        script.unsaved.iter().map(|(name, when)| (*when, name.clone())).collect();
    unsaved.sort();
    for (_, name) in &unsaved {
        script.save(name);
    }
    let mut policies: Vec<_> = script.policies.into_values().collect();
    policies.sort_by(|a, b| (a.0, &a.1.id).cmp(&(b.0, &b.1.id)));
    if policies.is_empty() && loaded.subscriptions.len() == subscriptions && !build.has_errors() {
        let first =
            Text { file, whole: &source.text }.span(token::next(token::skip_blank(&source.text)));
        let message = "this is neither JSON nor a script that defines a policy or a subscription";
        let help = match token::skip_blank(&source.text).as_bytes() {
            [b'`', ..] => "remove the ``` lines that Markdown puts around it",
            [b'/', ..] => "a comment starts with # or //",
            _ => load::EXAMPLE,
        };
        build.fail(Code::Syntax, first, message, help);
    }
    let is_by_subscription = loaded.subscriptions.len() > subscriptions;
    loaded
        .policies
        .extend(policies.into_iter().map(|(_, policy)| Declared { is_by_subscription, ..policy }));
}

impl Script<'_, '_> {
    /// A file is known by its last name and its content, however its path is spelled.
    fn is_new(&mut self, source: &SourceFile) -> bool {
        let last = source.name.rsplit(['/', '\\']).next().unwrap_or_default();
        self.processed.insert(name::md5_hex(source.text.as_bytes()) + last)
    }

    fn file(&mut self, file: u32, source: &SourceFile, depth: usize) {
        let joined = match command::joined(&source.text) {
            Ok(joined) => joined,
            Err(error) => return self.syntax_error(Text { file, whole: &source.text }, error),
        };
        let text = Text { file, whole: &joined };
        // An `if not !NAME then` also governs the `do` lines below it.
        let mut ignored = Vec::new();
        let mut tested = None;
        for line in joined.lines().map(str::trim).filter(|line| !line.is_empty()) {
            self.lines += 1;
            if command::after_do(line).is_none() {
                tested = command::if_unset(line).map(|(name, _)| name);
            }
            match self.line(text, line, tested, depth) {
                Ok(true) => {}
                Ok(false) if let Some(odd) = command::no_break_space(line) => {
                    let message =
                        "this is a no-break space, as a web page or a word processor puts in";
                    self.build.fail(
                        Code::Syntax,
                        text.span(odd),
                        message,
                        "replace each with a plain space",
                    );
                }
                Ok(false) => ignored.push(line),
                Err(error) => self.syntax_error(text, error),
            }
            if self.copied.get() > COPIED_BYTES {
                let message = "the script's variables have grown past 256 MiB";
                return self.build.fail(
                    Code::Syntax,
                    text.span(line),
                    message,
                    "do not add a variable to itself",
                );
            }
        }
        if let Some(first) = ignored.first() {
            let message = match ignored.len() {
                1 => "this line is passed over".to_owned(),
                count => format!("this line and {} more are passed over", count - 1),
            };
            let help = "only variables, policies, `set policy`, `process` of a file that is \
                        there, and subscriptions are read; set what a branch would have with --var";
            self.build.warn(Code::IgnoredCommand, text.span(first), message, help);
        }
    }

    fn syntax_error(&mut self, text: Text<'_>, error: SyntaxError<'_>) {
        self.build.fail(Code::Syntax, text.span(error.at), error.message, error.help);
    }

    /// Follows a line, or tells that it was passed over.
    fn line<'a>(
        &mut self,
        text: Text<'a>,
        line: &'a str,
        tested: Option<&str>,
        depth: usize,
    ) -> Result<bool, SyntaxError<'a>> {
        match command::line(line) {
            Line::Assign { name, value, if_unset } => {
                let is_set = |data| {
                    !matches!(data, Data::Unbound(_))
                        && !matches!(data, Data::String(s) if s.is_empty())
                };
                if !((if_unset || tested == Some(name)) && is_set(self.variable(name, None))) {
                    self.assign(text, name, value)?;
                }
                return Ok(!command::is_command(value));
            }
            Line::Process(path) => return Ok(self.process(text, path, depth)),
            Line::Insert(name) => self.save(name),
            Line::Edit(name, edits) => self.edit(text, name, edits)?,
            Line::Subscribe { is_kafka, options } => {
                return Ok(inline::subscribe(self, text, &command::settings(options)?, is_kafka));
            }
            Line::Other => return Ok(false),
        }
        Ok(true)
    }

    fn variable(&self, name: &str, cast: Option<Cast>) -> Data {
        if self.copied.get() > COPIED_BYTES {
            return Data::Null;
        }
        let data = match (self.build.given_variable(name), self.variables.get(name)) {
            (Some(given), _) => load::bound(name, Some(given), cast),
            (None, Some(Node { data: Data::String(text), .. })) => {
                load::bound(name, Some(text), cast)
            }
            (None, Some(Node { data: Data::Unbound(_), .. }) | None) => {
                load::bound(name, None, cast)
            }
            (None, Some(node)) => node.data.clone(),
        };
        let node = Node { span: Span::default(), data };
        self.count_copy(&node);
        node.data
    }

    fn count_copy(&self, node: &Node) {
        node.visit(&mut |node, _| {
            let keys: usize = node.members().iter().map(|member| member.key.len()).sum();
            self.copied.update(|sum| sum + 128 + keys + node.as_text().map_or(0, str::len));
        });
    }

    /// A value that is not JSON: text in quotes, a variable, or bare text.
    fn word(&self, text: Text<'_>, word: &str) -> Node {
        let environment =
            word.strip_prefix('$').filter(|name| matches!(token::name(name), Ok(("", _))));
        let data = if let Some(inside) = edit::unquoted(word) {
            Data::String(inside)
        } else if let Ok(("", (name, cast))) = token::variable(word) {
            self.variable(name, cast)
        } else if let Some(name) = environment {
            let unset = || Data::Unbound(Unbound { name: name.to_owned(), miscast: None });
            self.environment(name).map_or_else(unset, Data::String)
        } else if let Ok((rest, (name, _))) = token::variable(word)
            && rest.starts_with('/')
        {
            self.expanded(word).map_or_else(|| load::bound(name, None, None), Data::String)
        } else {
            Data::String(word.to_owned())
        };
        Node { span: text.span(word), data }
    }

    fn environment(&self, name: &str) -> Option<String> {
        let given = self.build.given_variable(name).map(str::to_owned);
        let value = given.or_else(|| self.build.options.loader.environment(name))?;
        self.build.note_read(name, &value);
        Some(value)
    }

    /// The JSON object or list that `input` starts with.
    fn json<'a>(
        &mut self,
        text: Text<'a>,
        input: &'a str,
    ) -> Result<(&'a str, Node), SyntaxError<'a>> {
        let variable = |name: &str, cast| self.variable(name, cast);
        let mut reader = Reader::new(text, &variable);
        let (rest, node) = finish(reader.value(input, 0))?;
        if node.depth() > limits::DEPTH {
            return Err(SyntaxError::new(
                &input[..1],
                "this is nested more than 128 levels deep",
                "flatten it",
            ));
        }
        let repeated = reader.repeated;
        self.build.warn_of_repeats(repeated);
        Ok((rest.trim_start(), node))
    }

    fn assign<'a>(
        &mut self,
        text: Text<'a>,
        name: &str,
        value: &'a str,
    ) -> Result<(), SyntaxError<'a>> {
        let is_meant_as_policy =
            value.starts_with('{') && (value.contains("mapping") || value.contains("transform"));
        let node = match value.starts_with(['{', '[']).then(|| self.json(text, value)) {
            Some(Ok(("", node))) => node,
            Some(Ok((rest, _))) if is_meant_as_policy => {
                return Err(SyntaxError::new(
                    token::next(rest),
                    "the policy ends before this",
                    "check its brackets",
                ));
            }
            Some(Err(error)) if is_meant_as_policy || value == "{" => {
                let is_cut = error.at.as_ptr() == value.as_ptr() || error.at.is_empty();
                let help = "a command that spans lines stands between `<` and `>`, and each \
                            bracket is closed";
                return Err(SyntaxError { help: if is_cut { help } else { error.help }, ..error });
            }
            _ if command::is_command(value) => {
                Node { span: text.span(value), data: load::bound(name, None, None) }
            }
            _ => self.sum(text, value),
        };
        self.save(name);
        self.unsaved.insert(name.to_owned(), self.lines);
        self.variables.insert(name.to_owned(), node);
        Ok(())
    }

    /// Words joined by ` + `.
    pub fn sum(&self, text: Text<'_>, value: &str) -> Node {
        let mut parts = Vec::new();
        let mut rest = value;
        loop {
            match command::value(rest, |next| next.starts_with("+ ")) {
                Ok(("", _)) if parts.is_empty() => return self.word(text, value),
                Ok((after, part)) if after.is_empty() || after.trim_start().starts_with('+') => {
                    parts.push(self.word(text, part));
                    let Some(next) = after.trim_start().strip_prefix('+') else { break };
                    rest = next.trim_start();
                }
                _ => return self.word(text, value),
            }
        }
        match parts.iter().position(|part| part.as_text().is_none()) {
            Some(unset) => parts.swap_remove(unset),
            None => Node {
                span: text.span(value),
                data: Data::String(parts.iter().filter_map(Node::as_text).collect()),
            },
        }
    }

    /// Takes what a variable holds as a policy, if it is one.
    fn save(&mut self, name: &str) {
        let Some(when) = self.unsaved.remove(name) else { return };
        let Some(node) = self.variables.get(name).filter(|node| node.is_policy()) else {
            return;
        };
        self.count_copy(node);
        for policy in load::declared(self.build, node, true, &[]) {
            let first = self.policies.get(&policy.id).map_or(when, |(first, _)| *first);
            self.policies.insert(policy.id.clone(), (first, policy));
        }
    }

    fn edit<'a>(
        &mut self,
        text: Text<'a>,
        name: &str,
        mut edits: &'a str,
    ) -> Result<(), SyntaxError<'a>> {
        loop {
            let (input, (path, appends)) = finish(command::edit(edits))?;
            let is_next = |next: &str| {
                keyword("and")(next).is_ok_and(|(rest, _)| command::edit(rest).is_ok())
            };
            let json = input.starts_with(['{', '[']).then(|| self.json(text, input));
            let (rest, value) = match json {
                Some(Err(error)) if input.starts_with('{') => return Err(error),
                Some(Ok((rest, node))) if rest.is_empty() || is_next(rest) => (rest, node),
                _ => {
                    let (rest, word) = finish(command::value(input, is_next))?;
                    (rest, edit::typed(self.sum(text, word), word))
                }
            };
            let empty = || Node { span: text.span(path.text), data: Data::Object(Vec::new()) };
            let root = self.variables.entry(name.to_owned()).or_insert_with(empty);
            if !root.is_object() {
                *root = empty();
            }
            edit::apply(root, text, &path, value, appends)?;
            self.unsaved.entry(name.to_owned()).or_insert(self.lines);
            edits = match keyword("and")(rest) {
                Ok((more, _)) => more,
                Err(_) if rest.trim().is_empty() => return Ok(()),
                Err(_) => {
                    let help = "put a value that holds spaces or brackets in quotes";
                    return Err(SyntaxError::new(rest.trim(), "the value ends before this", help));
                }
            };
        }
    }

    /// Reads another file, or tells that there is none.
    fn process(&mut self, text: Text<'_>, written: &str, depth: usize) -> bool {
        let Some(path) = self.expanded(edit::unquoted(written).as_deref().unwrap_or(written))
        else {
            return false;
        };
        self.build.variables_in(
            &Node { span: text.span(written), data: Data::String(path.clone()) },
            true,
        );
        let problem = match self.build.options.loader.file(&path) {
            Ok(None) => return false,
            Ok(Some(_)) if depth == NESTED_FILES => "files are nested more than 64 deep".to_owned(),
            Ok(Some(bytes)) => {
                if let Some((file, source)) = self.build.add_file(&path, &bytes)
                    && self.is_new(&source)
                {
                    self.file(file, &source, depth + 1);
                }
                return true;
            }
            Err(error) => error.to_string(),
        };
        let message = format!("cannot read `{}`: {problem}", shorten(&path));
        self.build.fail(
            Code::Syntax,
            text.span(written),
            message,
            "mend the file, or remove this line",
        );
        true
    }

    /// A path with each `!name` and `$NAME` filled in. `None` if one is unset.
    fn expanded(&self, mut rest: &str) -> Option<String> {
        let mut path = String::new();
        while let Some(at) = rest.find(['!', '$']) {
            let (after, name) = token::name(&rest[at + 1..]).ok()?;
            let value = match (&rest[at..=at], self.variable(name, None)) {
                ("$", _) => self.environment(name)?,
                (_, Data::String(value)) => value,
                _ => return None,
            };
            path.extend([&rest[..at], &value]);
            rest = after;
        }
        Some(path + rest)
    }
}
