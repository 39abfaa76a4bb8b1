//! What lies between values: white space, comments, and the punctuation of a list of messages.

use std::io::ErrorKind;

use rowcast::decode::InputKind;

use super::{CUT_OFF, Frame, FrameKind, List, Phase, Splitter, line_end};
use crate::source::text::framer::{Framer, is_comment};

/// How far a decision may look past white space.
pub(super) const LOOK_AHEAD: usize = 64 << 10;

/// With a form feed, NUL, the record separator of RFC 7464 and the end-of-file mark of DOS.
fn is_blank(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, 0 | 0x1e | 0x1a)
}

impl Splitter {
    /// Takes one step between frames. `None` if that needs more input.
    pub(super) fn between(&mut self) -> Option<Option<Frame>> {
        let rest = self.window.rest();
        let is_all = self.window.is_at_end;
        let place = &mut self.place;
        let may_split = match self.input_kind {
            InputKind::Values => place.value_line <= place.lines || place.follows_element,
            InputKind::Lists => false,
            InputKind::Objects | InputKind::Bytes => !place.has_begun,
        };
        let blank = match rest {
            [] if is_all => return self.at_end().map(Some),
            [] | [0xef] | [0xef, 0xbb] | [b'/'] if !is_all => return None,
            [0xef, 0xbb, 0xbf, ..] => 3,
            [first, ..] if is_blank(*first) => {
                rest.iter().take_while(|&&byte| is_blank(byte)).count()
            }
            _ if is_comment(rest)
                && (place.list.is_some() || place.value_line == place.lines + 1) =>
            {
                self.phase = Phase::Comment;
                self.is_repaired = true;
                0
            }
            [byte, ..] if place.list.is_some() => return Some(self.in_list(*byte)),
            [b',', ..] if place.value_line > 0 => 1,
            [b']'] if place.owes_bracket && !is_all => return None,
            [b']'] | [b']', b'\r' | b'\n', ..] if std::mem::take(&mut place.owes_bracket) => 1,
            // Beside an object, a list is one frame, so that no line leaves a list open unread.
            [b'[', inside @ ..] if may_split => {
                match first_token(&inside[..inside.len().min(LOOK_AHEAD)]) {
                    None if !is_all && inside.len() < LOOK_AHEAD => return None,
                    Some(b']') if self.input_kind != InputKind::Values => {
                        place.list = Some(List {
                            opened_after_lines: place.lines,
                            indent: None,
                            wants_comma: true,
                        });
                        place.has_begun = true;
                        1
                    }
                    Some(b'{') => {
                        place.list = Some(List {
                            opened_after_lines: place.lines,
                            indent: None,
                            wants_comma: false,
                        });
                        1
                    }
                    _ => return Some(self.start_value()),
                }
            }
            _ => return Some(self.start_value()),
        };
        self.consume(blank);
        Some(None)
    }

    fn start_value(&mut self) -> Option<Frame> {
        self.phase = Phase::Value(Framer::default());
        None
    }

    fn at_end(&mut self) -> Option<Frame> {
        let fault = match (self.place.list.take(), &self.window.error) {
            _ if self.has_unfinished => return None,
            (_, Some(error)) if error.kind() == ErrorKind::UnexpectedEof => CUT_OFF,
            (Some(_), None) => "the input ends before the list's `]`",
            _ => return None,
        };
        Some(self.cut(0, FrameKind::Fault(fault.into()), true))
    }

    fn in_list(&mut self, byte: u8) -> Option<Frame> {
        const NO_COMMA: &str = "expected `,` or `]` after an element of the list";
        let place = &mut self.place;
        let list = place.list.as_mut()?;
        let starts_line = place.value_line <= place.lines && list.opened_after_lines < place.lines;
        match (byte, list.wants_comma) {
            (b']', wants_comma) => {
                place.list = None;
                self.is_repaired |= !wants_comma;
            }
            (b',', true) => list.wants_comma = false,
            (_, false) => {
                // Where the first element shares its line with the `[`, the next one sets the
                // indent.
                if list.indent.is_none()
                    || starts_line && place.value_line == list.opened_after_lines + 1
                {
                    list.indent = Some(place.column);
                }
                place.spans_lines |= starts_line && place.column > 0;
                return self.start_value();
            }
            (b'{' | b'[', true) if starts_line => {
                list.wants_comma = false;
                if place.column == 0 {
                    place.list = None;
                    place.owes_bracket = true;
                }
                return Some(Frame {
                    line: place.value_line,
                    ..self.cut(0, FrameKind::Fault(NO_COMMA.into()), false)
                });
            }
            (_, true) => return self.broken(Some(0), Some(NO_COMMA)),
        }
        self.consume(1);
        None
    }

    /// Ends a value. `None` if that needs more input.
    pub(super) fn complete(&mut self, length: usize) -> Option<Option<Frame>> {
        let rest = self.window.rest();
        // `404 not found` is one broken line, and not a number with one after it.
        // Where such a line is a message, so is `[12] boot`.
        let is_closed = matches!(rest[0], b'{' | b'[');
        if self.place.list.is_none()
            && self.dropped.is_none()
            && (!is_closed || self.input_kind == InputKind::Bytes)
        {
            match rest[length..].iter().take(LOOK_AHEAD).find(|byte| !matches!(byte, b' ' | b'\t'))
            {
                Some(b',' | b']') if is_closed => {}
                Some(byte) if !b"\r\n\0{[\"-0123456789#/".contains(byte) => {
                    return Some(self.broken(Some(length), None));
                }
                None if !self.window.is_at_end
                    && (!is_closed || self.window.is_file)
                    && rest.len() < length + LOOK_AHEAD =>
                {
                    self.phase = Phase::Between;
                    return None;
                }
                _ => {}
            }
        }
        let frame = self.cut(length, FrameKind::Value, false);
        self.place.value_line = self.place.lines + 1;
        self.place.spans_lines |= self.place.value_line > frame.line;
        self.place.follows_element = self.place.list.is_some();
        if let Some(list) = &mut self.place.list {
            list.wants_comma = true;
        }
        Some(Some(frame))
    }
}

/// The first byte after white space and comments. A last `/` may yet start one.
fn first_token(mut text: &[u8]) -> Option<u8> {
    loop {
        text = text.trim_ascii_start();
        if !is_comment(text) {
            return text.first().copied().filter(|_| text != b"/");
        }
        text = &text[line_end(text)?..];
    }
}
