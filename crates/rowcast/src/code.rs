//! The stable codes of errors, warnings and rejects.

macro_rules! codes {
    ($($variant:ident = $text:literal,)*) => {
        /// A kind of problem. Its text never changes meaning.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Code {
            $(#[doc = $text] $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Code] = &[$(Code::$variant,)*];

            /// The code as users see it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Code::$variant => $text,)*
                }
            }
        }
    };
}

codes! {
    Syntax = "syntax",
    UnboundVariable = "unbound-variable",
    MissingId = "missing-id",
    MissingSchema = "missing-schema",
    MissingDestination = "missing-destination",
    UnknownType = "unknown-type",
    UnknownApply = "unknown-apply",
    UnknownPolicy = "unknown-policy",
    BadBring = "bad-bring",
    BadDefault = "bad-default",
    BadParam = "bad-param",
    BadScript = "bad-script",
    BadExpression = "bad-expression",
    UnsupportedCommand = "unsupported-command",
    DuplicateColumn = "duplicate-column",
    DuplicateId = "duplicate-id",
    BadAttribute = "bad-attribute",

    UnknownAttribute = "unknown-attribute",
    DuplicateKey = "duplicate-key",
    ConstantBring = "constant-bring",
    MixedAndOr = "mixed-and-or",
    IgnoredCommand = "ignored-command",
    RepairedJson = "repaired-json",
    NameCollision = "name-collision",
    NeverFound = "never-found",
    UnusedPolicy = "unused-policy",
    UnreachableAlternative = "unreachable-alternative",
    UnusedParam = "unused-param",
    NeedlessRoot = "needless-root",
    LikelyMistake = "likely-mistake",
    UnstableKey = "unstable-key",
    KeyNotKept = "key-not-kept",
    NotPortable = "not-portable",
    UnitsRow = "units-row",

    InvalidJson = "invalid-json",
    InvalidPayload = "invalid-payload",
    UnknownAlias = "unknown-alias",
    TooLarge = "too-large",
    TooDeep = "too-deep",
    MissingReadings = "missing-readings",
    MissingValue = "missing-value",
    TypeMismatch = "type-mismatch",
    OutOfRange = "out-of-range",
    BadTimestamp = "bad-timestamp",
    AmbiguousTime = "ambiguous-time",
    BadName = "bad-name",
    BadBlob = "bad-blob",
    ScriptFailed = "script-failed",
    PolicyLoop = "policy-loop",
    TooManyTables = "too-many-tables",
    TooManySeries = "too-many-series",
    RefusedRow = "refused-row",
}
