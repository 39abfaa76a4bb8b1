//! The ways in which a value can fail to suit its column, in words.

use crate::code::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    NotInteger,
    Fraction,
    IntegerRange,
    NotNumber,
    DecimalComma,
    FloatRange,
    NotBool,
    NotUuid,
    NotTimestamp,
    NotTime,
    NoSuchDate,
    AmbiguousDate,
    TwoDigitYear,
    ZoneName,
    EpochLength,
    YearRange,
    NotBase64,
    #[cfg(feature = "image")]
    NotPixels,
}

impl Fault {
    /// The code, what follows the value in a sentence, and the fix.
    pub fn explain(self) -> (Code, &'static str, &'static str) {
        use Code::{BadBlob, BadTimestamp, OutOfRange, TypeMismatch};
        const AS_TEXT: &str =
            "to keep such values as they are, make the column \"type\": \"varchar\"";
        match self {
            Fault::NotInteger => (TypeMismatch, "is not an integer", AS_TEXT),
            Fault::Fraction => (
                TypeMismatch,
                "has a fraction that an integer column would lose",
                "make the column \"type\": \"float\"",
            ),
            Fault::IntegerRange => (
                OutOfRange,
                "is beyond a signed 64-bit integer",
                "to keep every digit, make the column \"type\": \"varchar\"",
            ),
            Fault::NotNumber => (TypeMismatch, "is not a number", AS_TEXT),
            Fault::DecimalComma => (
                TypeMismatch,
                "is not a number",
                "a comma may mark decimals or thousands, so it is not guessed: send a decimal \
                 point and no separators, or make the column \"type\": \"varchar\"",
            ),
            Fault::FloatRange => (OutOfRange, "is beyond a 64-bit float", AS_TEXT),
            Fault::NotBool => (
                TypeMismatch,
                "is not a boolean",
                "a bool column takes true, false, 1, 0, yes, no, on and off; for other values \
                 make it \"type\": \"varchar\"",
            ),
            Fault::NotUuid => (TypeMismatch, "is not a UUID of 32 hex digits", AS_TEXT),
            Fault::NotTimestamp => (
                BadTimestamp,
                "is not a timestamp",
                "send ISO 8601, such as 2026-03-10T08:00:00Z, or an epoch; or make the column \
                 \"type\": \"varchar\"",
            ),
            Fault::NotTime => (
                BadTimestamp,
                "is not a time of day",
                "send HH:MM[:SS[.f]] or a timestamp; or make the column \"type\": \"varchar\"",
            ),
            Fault::NoSuchDate => (BadTimestamp, "is a date or time that does not exist", AS_TEXT),
            Fault::AmbiguousDate => (
                BadTimestamp,
                "could have its day or its month first",
                "send a format with the year first, such as 2026-04-03",
            ),
            Fault::TwoDigitYear => (
                BadTimestamp,
                "has no four-digit year",
                "send a format with the whole year, such as 2026-04-03",
            ),
            Fault::ZoneName => (
                BadTimestamp,
                "ends in a word that is not UTC or GMT",
                "a zone's abbreviation can mean several zones: send an offset, such as +01:00",
            ),
            Fault::EpochLength => (
                BadTimestamp,
                "does not show its unit by its length (9 or 10 digits are seconds, 13 \
                 milliseconds, 16 microseconds, 19 nanoseconds)",
                "to take the unit from the number's size, add \"apply\": \"epoch_to_datetime\"",
            ),
            Fault::YearRange => (BadTimestamp, "is outside the years 1 to 9999", AS_TEXT),
            Fault::NotBase64 => (
                BadBlob,
                "is not base64",
                "to store the text as it is, remove \"apply\": \"base64decoding\"",
            ),
            #[cfg(feature = "image")]
            Fault::NotPixels => (
                BadBlob,
                "is not an image that the extension's format can hold",
                "opencv takes a list of equally long rows of numbers, or of [B, G, R] or [B, G, \
                 R, A] lists",
            ),
        }
    }
}
