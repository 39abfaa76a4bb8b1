//! The text of a project file, and errors that point into it without showing its secrets.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use rowcast::text::{nearest, shorten};
use rowcast::{Code, Diagnostic, Location};

use crate::failure::Error;

const LARGEST_FILE: u64 = 1 << 20;

pub type Span = Range<usize>;

pub struct Document {
    name: String,
    /// With no byte order mark, and with `\n` ending each line.
    pub text: String,
}

/// Whether a value could be a URL with a login or a query, a `KEY=VALUE`, or hold other values.
fn may_hold_secret(value: &str) -> bool {
    value.contains(['@', '?', '=', '\\', '[', '{', '\n']) || value.contains("://")
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::io("read", path, error))?;
        let name = path.display().to_string();
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(Error::new(format!("{name} is over 1 MiB"), "is it a project file?"));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| Error::new(format!("{name} is not UTF-8"), "save the file as UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Ok(Self { name, text })
    }

    pub fn slice(&self, span: Span) -> &str {
        self.text.get(span).unwrap_or_default()
    }

    pub fn syntax_error(&self, error: &toml::de::Error) -> Diagnostic {
        let location = self.location(error.span().unwrap_or_default(), false);
        Diagnostic::error_at(Code::Syntax, error.message(), location)
            .with_help("the file is TOML, with lines such as out = \"plant-data\"")
    }

    pub fn unknown_key(
        &self,
        span: Span,
        key: &str,
        known: &[String],
        otherwise: &str,
    ) -> Diagnostic {
        let help = match nearest(key, known) {
            Some(name) => format!("did you mean `{name}`?"),
            None => otherwise.to_owned(),
        };
        let message = format!("unknown key `{}`", shorten(key));
        Diagnostic::error_at(Code::UnknownAttribute, message, self.location(span, true))
            .with_help(help)
    }

    /// An error at a key, or at a value, which is shown unless it may hold a secret.
    pub fn error(
        &self,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Diagnostic {
        let is_shown = !may_hold_secret(self.slice(span.clone()));
        Diagnostic::error_at(Code::BadAttribute, message, self.location(span, is_shown))
            .with_help(help)
    }

    /// An error at a value that is never shown.
    pub fn error_at_secret(&self, span: Span, message: String, help: &str) -> Diagnostic {
        Diagnostic::error_at(Code::BadAttribute, message, self.location(span, false))
            .with_help(help)
    }

    /// An error from the code that would use a value, whose message may quote it.
    pub fn refused_value(&self, span: Span, key: &str, error: &Error) -> Diagnostic {
        let mut message = error.to_string();
        if may_hold_secret(self.slice(span.clone()))
            && (may_hold_secret(&message) || message.contains('`'))
        {
            message = format!("`{key}` cannot have this value");
        }
        self.error(span, message, error.help().unwrap_or_default())
    }

    /// A place whose line shows only its key and, if it `is_shown`, the span. Secrets cannot be
    /// known by their keys, since a misspelled key is just what gets reported.
    fn location(&self, span: Span, is_shown: bool) -> Location {
        let start = self.text.floor_char_boundary(span.start);
        let line_start = self.text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let earlier = &self.text[..line_start];
        let line = self.text[line_start..].split('\n').next().unwrap_or_default();
        let start = start - line_start;
        let end = line.floor_char_boundary(span.end.saturating_sub(line_start)).max(start);
        let is_in_string =
            ["\"\"\"", "'''"].iter().any(|quotes| earlier.matches(quotes).count() % 2 == 1);
        let key_end = if is_in_string { 0 } else { key_length(line) };

        let mask = |part: Span| -> String {
            let characters = line[part.clone()].char_indices().map(|(offset, character)| {
                let at = part.start + offset;
                let is_safe =
                    at < key_end || is_shown && at >= start || " \t\"'[]{},".contains(character);
                if is_safe { character } else { '*' }
            });
            characters.collect()
        };
        let mut text = "\n".repeat(earlier.matches('\n').count()) + &mask(0..start);
        let shown_start = text.len();
        text += &mask(start..end);
        let shown_end = text.len();
        text += line.get(end..key_end).unwrap_or_default();
        let rest = line[end.max(key_end)..].trim_start();
        if !rest.is_empty() && !rest.starts_with('#') {
            text += " …";
        }
        Location::new(&self.name, text, shown_start..shown_end)
    }
}

/// The length of the `key =` or the `[table]` that a line starts with.
fn key_length(line: &str) -> usize {
    let is_of_key = |character: char| character.is_alphanumeric() || " \t-_.".contains(character);
    if line.trim_start().starts_with('[') {
        let rest = line.trim_start().trim_start_matches('[').trim_start_matches(is_of_key);
        return line.len() - rest.trim_start_matches(']').len();
    }
    let value = line.trim_start_matches(is_of_key).strip_prefix('=');
    value.map_or(0, |value| line.len() - value.len())
}
