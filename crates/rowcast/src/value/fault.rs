//! The ways in which a value can fail to suit its column, in words.

use crate::code::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    NotInteger,
    Fraction,
    IntegerRange,
    NotNumber,
    DecimalComma,
    NotDecimalComma,
    FloatRange,
    NotBool,
    NotUuid,
    NotTimestamp,
    NotTime,
    NoSuchDate,
    AmbiguousDate,
    RepeatedHour,
    SkippedHour,
    TwoDigitYear,
    ZoneName,
    EpochLength,
    DayNumber,
    YearRange,
    NotInFormat,
    AddedRange,
    StepNeedsNumber,
    StepNeedsInteger,
    ArithmeticRange,
    NotOperand,
    NotInstant,
    NotAmongInstants,
    MovedRange,
    NotText,
    NotWhole,
    NotDivisor,
    NotFinite,
    NotBitRange,
    LongText,
    TooWide,
    NotJsonText,
    NoMatch,
    NotBase64Text,
    NotBase64,
    NotInBase,
    NotBytes,
    TooFewBytes,
    #[cfg(feature = "image")]
    NotPixels,
}

impl Fault {
    /// The code, what follows the value in a sentence, and the fix.
    pub fn explain(self) -> (Code, &'static str, &'static str) {
        const CHOOSE: &str = "have the device send an offset or UTC; or add \"ambiguous\": \"earlier\" or \"later\", for the offset before or after the change, or \"order\" if the rows are in order";
        use Code::{AmbiguousTime, BadBlob, BadTimestamp, OutOfRange, TypeMismatch};
        const AS_TEXT: &str =
            "to keep such values as they are, make the column \"type\": \"varchar\"";
        const AS_NULL: &str = "if it stands for no value, list it in the column's \"null_if\"; to keep such values, make the column \"type\": \"varchar\"";
        const NULL_IF_OR_ON_ERROR: &str = "list such values in \"null_if\"; or to keep the rest of the row, add \"on_error\": \"null\"";
        match self {
            Fault::NotInteger => (TypeMismatch, "is not an integer", AS_NULL),
            Fault::Fraction => (
                TypeMismatch,
                "has a fraction that an integer column would lose",
                "make the column \"type\": \"float\", or add \"apply\": \"round\"",
            ),
            Fault::IntegerRange => (
                OutOfRange,
                "is beyond a signed 64-bit integer",
                "to keep every digit, make the column \"type\": \"varchar\"",
            ),
            Fault::NotNumber => (TypeMismatch, "is not a number", AS_NULL),
            Fault::DecimalComma => (
                TypeMismatch,
                "is not a number",
                "a comma may mark decimals or thousands: for decimals add \"decimal\": \",\" to the column or \
                 the policy, and for a CSV's thousands \"decimal\": \".\"; otherwise make the column \"type\": \"varchar\"",
            ),
            Fault::NotDecimalComma => (
                TypeMismatch,
                "is not a number with a decimal comma",
                "a point may only group digits in threes, as in 1.234,5; for a column whose strings have a \
                 decimal point, add \"decimal\": \".\"",
            ),
            Fault::FloatRange => (OutOfRange, "is beyond a 64-bit float", AS_TEXT),
            Fault::NotBool => (
                TypeMismatch,
                "is not a boolean",
                "a bool column takes true, false, 1, 0, yes, no, on and off; translate other values with \"apply\": {\"map\": {\"open\": true}}",
            ),
            Fault::NotUuid => (TypeMismatch, "is not a UUID of 32 hex digits", AS_TEXT),
            Fault::NotTimestamp => (
                BadTimestamp,
                "is not a timestamp",
                "say how it is written, such as \"format\": \"%d/%m/%Y %H:%M\"; or make the column \"type\": \"varchar\"",
            ),
            Fault::NotTime => (
                BadTimestamp,
                "is not a time of day",
                "say how it is written, such as \"format\": \"%Hh%M\"; or make the column \"type\": \"varchar\"",
            ),
            Fault::NoSuchDate => (BadTimestamp, "is a date or time that does not exist", AS_TEXT),
            Fault::AmbiguousDate => (
                BadTimestamp,
                "could have its day or its month first",
                "say which with a format, such as \"format\": \"%d/%m/%Y %H:%M:%S\", less any part that it lacks",
            ),
            Fault::RepeatedHour => {
                (AmbiguousTime, "comes twice on the day that the clocks go back", CHOOSE)
            }
            Fault::SkippedHour => (AmbiguousTime, "is in the time that the clocks skip", CHOOSE),
            Fault::TwoDigitYear => (
                BadTimestamp,
                "has no four-digit year",
                "say where the year stands, such as \"format\": \"%d.%m.%y %H:%M\"",
            ),
            Fault::ZoneName => (
                BadTimestamp,
                "ends in a word that is not UTC or GMT",
                "an abbreviation can mean several zones: write it into a \"format\", and add \"timezone\": \"Europe/Berlin\" or the like",
            ),
            Fault::EpochLength => (
                BadTimestamp,
                "does not show its unit by its length (9 or 10 digits are seconds, 13 \
                 milliseconds, 16 microseconds, 19 nanoseconds)",
                "add \"unit\": \"s\", \"ms\", \"us\" or \"ns\"; or to take the unit from the number's size, \"apply\": \"epoch_to_datetime\"",
            ),
            Fault::DayNumber => (
                BadTimestamp,
                "may be a spreadsheet's count of days, and is too short for seconds since 1970",
                "give the cells a date format and save them again; or to read days, add \"apply\": [{\"offset\": -25569}, {\"scale\": 86400}, \"round\"]; for seconds, add \"unit\": \"s\"",
            ),
            Fault::YearRange => (BadTimestamp, "is outside the years 1 to 9999", AS_TEXT),
            Fault::NotInFormat => (
                BadTimestamp,
                "is not a time in the column's format",
                "\"format\" may be a list: add a pattern for this spelling",
            ),
            Fault::AddedRange => (
                BadTimestamp,
                "moves the time outside the years 1 to 9999",
                "check the \"unit\" and \"times\" of \"add\"",
            ),
            Fault::StepNeedsNumber => {
                (TypeMismatch, "is no number to calculate with", NULL_IF_OR_ON_ERROR)
            }
            Fault::StepNeedsInteger => {
                (TypeMismatch, "is no integer of up to 64 bits", NULL_IF_OR_ON_ERROR)
            }
            Fault::ArithmeticRange => {
                (OutOfRange, "is too large or too small to calculate with", NULL_IF_OR_ON_ERROR)
            }
            Fault::NotOperand => (
                TypeMismatch,
                "is no number to calculate with",
                "read it in a column of its own, with its \"type\", any \"null_if\" and \"store\": false, and calculate with that; or add \"on_error\": \"null\"; to join texts, write concat(a, b)",
            ),
            Fault::NotInstant => (
                TypeMismatch,
                "is a timestamp",
                "a timestamp takes plus or minus seconds, or minus another timestamp",
            ),
            Fault::NotAmongInstants => (
                TypeMismatch,
                "is no timestamp, as the others are",
                "read it in a timestamp column of its own",
            ),
            Fault::MovedRange => (
                OutOfRange,
                "moves the time outside the years 1 to 9999",
                "a timestamp is moved by seconds",
            ),
            Fault::NotText => {
                (TypeMismatch, "is neither a text nor a list", "choose one of its keys")
            }
            Fault::NotWhole => (
                TypeMismatch,
                "is no whole number",
                "a position or a count takes one: use round(x)",
            ),
            Fault::NotDivisor => (
                OutOfRange,
                "nothing can be divided by",
                "test it first, as in `if b == 0 then null else a / b`; or add \"on_error\": \"null\"",
            ),
            Fault::NotFinite => (
                OutOfRange,
                "gives no finite result here",
                "test it first with `if`; or add \"on_error\": \"null\"",
            ),
            Fault::NotBitRange => (
                OutOfRange,
                "is outside the 64 bits of an integer",
                "the lowest bit is 0, and the count at least 1",
            ),
            Fault::LongText => {
                (Code::TooLarge, "would make too long a text", "calculate with a part of it")
            }
            Fault::TooWide => (
                TypeMismatch,
                "has more bits than `signed` says",
                "give \"signed\" the width of the register: 8, 16, 32 or 64",
            ),
            Fault::NotJsonText => {
                (TypeMismatch, "is no string that holds JSON", NULL_IF_OR_ON_ERROR)
            }
            Fault::NoMatch => (
                TypeMismatch,
                "does not match the pattern of `regex`",
                "widen the pattern; a group that may be left out, as in (x)?, gives NULL",
            ),
            Fault::NotBase64Text => {
                (TypeMismatch, "is not UTF-8 text in base64", "to store bytes, add \"blob\": true")
            }
            Fault::NotInBase => {
                (TypeMismatch, "is no integer in the base that `radix` names", NULL_IF_OR_ON_ERROR)
            }
            Fault::NotBytes => (
                TypeMismatch,
                "does not hold bytes in the way that `from` says",
                "\"from\" is hex or base64 for a string, bytes for a list of bytes, and registers for a list of 16-bit words",
            ),
            Fault::TooFewBytes => (
                TypeMismatch,
                "has too few bytes for `unpack`",
                "\"at\" counts bytes from 0; if only some messages have this value, add \"on_error\": \"null\"",
            ),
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
