//! What is known of a payload beside its bytes.

use std::borrow::Cow;
use std::fmt;
use std::ops::Not;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::csv::Dialect;
use super::{Format, Precision};
use crate::Diagnostic;

/// What a payload's source says that it is. A policy's own `payload` comes before that.
///
/// It displays as JSON, and parses from that, so that it can be kept with its payload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// From a flag, a file's name or a `Content-Type`.
    pub format: Format,
    /// The unit of line protocol's timestamps, if the sender has named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<Precision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) csv: Option<Arc<Dialect>>,
    /// The payload is one record of a format on which all policies have agreed.
    #[serde(default, rename = "record", skip_serializing_if = "Not::not")]
    pub(super) is_record: bool,
    /// It is no message, but the JSON of a rollup's [`Window`](crate::Window).
    #[serde(default, rename = "window", skip_serializing_if = "Not::not")]
    pub is_window: bool,
    #[serde(skip)]
    pub(super) detects: bool,
}

/// A payload with its label.
#[derive(Clone, Copy, Debug)]
pub struct Labelled<'a> {
    /// As they came, but inflated.
    pub bytes: &'a [u8],
    /// What they are said to be.
    pub label: &'a Label,
    /// Where they start in their file, for errors.
    pub offset: u64,
}

impl From<Format> for Label {
    fn from(format: Format) -> Self {
        Self { format, ..Self::default() }
    }
}

impl Label {
    /// For a value that was cut from a text which every policy reads as JSON.
    pub const JSON_RECORD: Self = Self {
        format: Format::Json,
        precision: None,
        csv: None,
        is_record: true,
        is_window: false,
        detects: false,
    };
    /// For the JSON of a rollup's window.
    pub const WINDOW: Self = Self {
        format: Format::Json,
        precision: None,
        csv: None,
        is_record: false,
        is_window: true,
        detects: false,
    };

    /// What a file's extension says, before any `.gz` or `.zst`.
    pub fn of_file_name(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let name = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(&name);
        Self::from(match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("csv" | "tsv") => Format::Csv,
            Some("lp") => Format::Influx,
            Some("cbor") => Format::Cbor,
            Some("msgpack") => Format::Msgpack,
            _ => Format::Json,
        })
    }

    /// What a `Content-Type` says.
    pub fn of_media_type(content_type: &str) -> Self {
        let name = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let subtype = name.split_once('/').map_or("", |(_, subtype)| subtype);
        Self::from(match subtype.trim_start_matches("x-").trim_start_matches("vnd.") {
            "csv" | "tab-separated-values" => Format::Csv,
            "senml+cbor" | "sensml+cbor" => Format::Senml,
            "cbor" | "cbor-seq" => Format::Cbor,
            other if other.ends_with("+cbor") => Format::Cbor,
            "msgpack" => Format::Msgpack,
            _ => Format::Json,
        })
    }

    /// Where it and the policies name no format, one that describes itself is then known by its content.
    #[must_use]
    pub fn detecting(self) -> Self {
        Self { detects: true, ..self }
    }

    /// Whether its payload is JSON to every policy.
    #[inline]
    pub fn is_json_record(&self) -> bool {
        self.is_record && self.format == Format::Json
    }

    /// The header of the CSV whose row this labels.
    pub fn header(&self) -> Option<&str> {
        self.csv.as_ref()?.header.as_deref()
    }

    /// The warning, if a row under that header was taken for one of units.
    pub fn warning(&self) -> Option<Diagnostic> {
        self.csv.as_ref()?.warning()
    }

    /// Some bytes as a payload that can be decoded by itself, with its label. CSV rows get their header.
    pub fn standalone<'b>(&self, bytes: &'b [u8]) -> (Cow<'b, [u8]>, Self) {
        // A Sparkplug message is kept with its aliases resolved, which only a record may be.
        let is_record =
            self.is_record && self.format == Format::Sparkplug && bytes.starts_with(b"{");
        let csv = self.csv.as_ref().map(|dialect| Arc::new(dialect.without_header()));
        let bytes = match self.header() {
            Some(header) => [header.as_bytes(), bytes].join(&b'\n').into(),
            None => bytes.into(),
        };
        (bytes, Self { csv, is_record, detects: false, ..self.clone() })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Label {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }
}
