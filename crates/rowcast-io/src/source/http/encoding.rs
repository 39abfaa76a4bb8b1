//! What a request's headers say of how its body is written.

use std::io::Cursor;

use axum::http::StatusCode;
use axum::http::request::Parts;
use flate2::read::{DeflateDecoder, ZlibDecoder};
use rowcast::text::shorten;

use super::{Refusal, header};
use crate::model::{Charset, Form};
use crate::source::text::stream::{self, IsBinary, Stream};

#[derive(Clone, Copy)]
pub(super) struct Encoding {
    is_deflated: bool,
    /// Its header names any compression.
    is_compressed: bool,
    /// `None` for UTF-8.
    charset: Option<Charset>,
}

fn unsupported(what: &str, name: &str, help: &'static str) -> Refusal {
    Refusal(
        StatusCode::UNSUPPORTED_MEDIA_TYPE,
        format!("the {what} `{}` is not known", shorten(name)),
        help,
    )
}

pub(super) fn unreadable(why: String) -> Refusal {
    Refusal::bad(why, "send text in UTF-8, as it is or with gzip, deflate or zstd")
}

fn charset_of(content_type: &str) -> Option<&str> {
    let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))?;
    Some(name.trim().trim_matches('"'))
}

impl Encoding {
    pub fn of(head: &Parts) -> Result<Self, Refusal> {
        let named = header(head, "content-encoding").map(|name| name.to_lowercase());
        let is_compressed = match named.as_deref() {
            Some("deflate" | "gzip" | "x-gzip" | "zstd") => true,
            // Some clients put their charset here.
            None | Some("identity" | "utf-8" | "utf8") => false,
            Some(other) => {
                return Err(unsupported(
                    "Content-Encoding",
                    other,
                    "use gzip, deflate or zstd, or none",
                ));
            }
        };
        let is_deflated = named.as_deref() == Some("deflate");
        let content_type = head.headers.get("content-type").and_then(|value| value.to_str().ok());
        // The label of ASCII stands for windows-1252, which would garble a body that is UTF-8 after all.
        let is_utf8 = |name: &&str| {
            ["utf-8", "us-ascii", "ascii", ""].iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let named = content_type.and_then(charset_of).filter(|name| !is_utf8(name));
        let charset =
            named.map(|name| name.parse().map_err(|_| unsupported("charset", name, "send UTF-8")));
        Ok(Self { is_deflated, is_compressed, charset: charset.transpose()? })
    }

    /// Whether a body can be mapped as it stands: it is no text, or one that surely needs no decoding.
    pub fn is_plain(self, body: &[u8], is_binary: IsBinary<'_>) -> bool {
        let is_utf8 =
            self.charset.is_none() && matches!(body, [b'{' | b'[' | b'a'..=b'z', 1..=255, ..]);
        body.is_empty() || !self.is_deflated && is_utf8 || !self.is_compressed && is_binary(body)
    }

    /// A body's text, as for a file.
    pub fn decode(self, body: Vec<u8>, is_binary: IsBinary<'_>) -> Result<Stream, Refusal> {
        // Clients differ on whether `deflate` has zlib's header.
        let has_header =
            matches!(body[..], [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([a, b]) % 31 == 0);
        let body = Cursor::new(body);
        let raw: Stream = match (self.is_deflated, has_header) {
            (true, true) => Box::new(ZlibDecoder::new(body)),
            (true, false) => Box::new(DeflateDecoder::new(body)),
            (false, _) => Box::new(body),
        };
        let opened = stream::decoded(
            raw,
            "the body",
            Form { charset: self.charset, ..Form::VERBATIM },
            None,
            is_binary,
        );
        opened.map(|opened| opened.stream).map_err(|error| unreadable(error.to_string()))
    }
}
