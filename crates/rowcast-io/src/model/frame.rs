//! The places of messages in a text.

use std::ops::Range;
use std::str::FromStr;

use encoding_rs::Encoding;
use rowcast::decode::DecimalMark;
use serde::{Deserialize, Serialize};

/// Two files that agree in this many first bytes are taken for versions of one.
pub(crate) const HEAD_BYTES: usize = 4096;
/// What is kept of a message that is over the size limit.
pub(crate) const KEPT_BYTES: usize = 64 << 10;

/// One message of a text, or what stands in the place of one.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub range: Range<usize>,
    /// The line that it starts on, from 1; or 0 if it is of no text.
    pub line: u64,
    /// The bytes before it on that line.
    pub column: usize,
    pub kind: FrameKind,
    /// It runs into the end of the input, so more input could change it.
    pub is_unfinished: bool,
}

impl Frame {
    /// One that is all of a payload of this length.
    pub fn whole(length: usize) -> Self {
        Self { range: 0..length, line: 0, column: 0, kind: FrameKind::Value, is_unfinished: false }
    }
}

/// What the splitter knows of a frame.
#[derive(Clone, Debug)]
pub(crate) enum FrameKind {
    /// A line that looks like one object, and was not read. If it is no JSON, it may hold several.
    Line,
    /// One value, or one broken value.
    Value,
    /// Over the size limit. This is its start.
    TooLarge(Box<[u8]>),
    /// Broken in a way that its own text does not show.
    Fault(Box<str>),
}

/// A place between two messages of a file, from which reading can go on. Stores keep it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// The bytes of text before it.
    pub offset: u64,
    /// Their xxh3.
    pub hash: u64,
    /// The length and the xxh3 of the file's start, by which it is looked up.
    pub head: (usize, u64),
    pub place: Place,
    /// The windows that were open there have been closed, as at a file's end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub closes_windows: bool,
}

impl Checkpoint {
    /// Orders it among the ends of messages. The windows that close at an offset come after it.
    pub fn mark(&self) -> u64 {
        2 * self.offset + u64::from(self.closes_windows)
    }
}

/// What the splitter knows at a byte of its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// The line ends before it.
    pub lines: u64,
    pub column: usize,
    pub follows_cr: bool,
    /// The line, from 1, on which the last value ended.
    pub value_line: u64,
    /// A value has spanned lines, so the input is not JSON Lines.
    pub spans_lines: bool,
    pub list: Option<List>,
    /// The last value was an element of a list.
    pub follows_element: bool,
    /// A broken list was left, and its `]` may still come.
    pub owes_bracket: bool,
    /// The last frame ended in a bare word, which more letters would have made another.
    pub follows_word: bool,
    /// Something has come, so a list is not the input's first value.
    #[serde(default)]
    pub has_begun: bool,
    /// That of a CSV, once a number has shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal: Option<DecimalMark>,
    /// The last record ran to the end of the input, with nothing to show that it was whole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_record: bool,
}

/// A list of messages that is being read element by element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct List {
    pub opened_after_lines: u64,
    /// The column of its elements.
    pub indent: Option<usize>,
    pub wants_comma: bool,
}

/// A character encoding. Parse its name, such as `windows-1252`, to get one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charset(pub(crate) &'static Encoding);

/// How a file's bytes become the text that its checkpoints count. Stores keep it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Form {
    #[serde(with = "by_name")]
    pub charset: Option<Charset>,
    /// Its line ends and any byte order mark stay, as in format 1.
    pub is_verbatim: bool,
}

impl Form {
    pub const VERBATIM: Self = Self { charset: None, is_verbatim: true };
}

mod by_name {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Charset;

    pub fn serialize<S: Serializer>(charset: &Option<Charset>, to: S) -> Result<S::Ok, S::Error> {
        charset.map(|charset| charset.0.name()).serialize(to)
    }

    pub fn deserialize<'d, D: Deserializer<'d>>(from: D) -> Result<Option<Charset>, D::Error> {
        Ok(Option::<String>::deserialize(from)?.and_then(|name| name.parse().ok()))
    }
}

impl FromStr for Charset {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let spellings = [name.to_owned(), name.replace('_', "-"), name.replace(['-', '_'], "")];
        let known =
            spellings.iter().find_map(|name| Encoding::for_label_no_replacement(name.as_bytes()));
        let help =
            "no such encoding; try windows-1252, latin1, shift_jis, gbk, utf-16le or utf-16be";
        known.map(Self).ok_or_else(|| help.to_owned())
    }
}

impl Charset {
    /// Its usual name.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    pub(crate) fn is_single_byte(self) -> bool {
        self.0.is_single_byte()
    }

    pub(crate) fn is_multi_byte(self) -> bool {
        !self.0.is_single_byte() && self.0 != encoding_rs::UTF_8
    }

    /// `bytes` as UTF-8; `None` if they are ASCII already, or are not in this encoding.
    pub(crate) fn decode(self, bytes: &[u8]) -> Option<Vec<u8>> {
        let bytes = Some(bytes).filter(|bytes| !bytes.is_ascii())?;
        let text = self.0.decode_without_bom_handling_and_without_replacement(bytes)?;
        Some(text.into_owned().into_bytes())
    }
}
