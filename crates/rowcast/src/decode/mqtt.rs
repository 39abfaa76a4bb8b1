//! A broker's payload, which need not be JSON.

use super::InputKind;
use crate::exec::Reader;
use crate::json::write_string;
use crate::limits;

pub(super) struct Payloads {
    input_kind: InputKind,
    reader: Reader,
    quoted: Vec<u8>,
}

impl Payloads {
    pub fn new(input_kind: InputKind) -> Self {
        Self { input_kind, reader: Reader::default(), quoted: Vec::new() }
    }

    pub fn shrink(&mut self) {
        self.reader.shrink();
        self.quoted.clear();
        self.quoted.shrink_to(limits::LARGE_BYTES);
    }

    /// Text such as `online` becomes a string. What is no UTF-8 stays, for the mapper to reject.
    pub fn decode<'a>(&'a mut self, payload: &'a [u8]) -> &'a [u8] {
        let Ok(text) = simdutf8::basic::from_utf8(payload) else { return payload };
        let bare = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        if self.input_kind == InputKind::Bytes
            || bare.is_empty()
            || bare.trim_ascii_start().starts_with(['{', '['])
            || self.reader.is_strict(bare)
        {
            return bare.as_bytes();
        }
        // Each control character would take six bytes, and so much of them is no text.
        if bare.len() > limits::LARGE_BYTES
            && bare.bytes().filter(|&byte| byte < b' ').count() > bare.len() / 8
        {
            return bare.as_bytes();
        }
        self.quoted.clear();
        write_string(&mut self.quoted, bare);
        &self.quoted
    }
}
