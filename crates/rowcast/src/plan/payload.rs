//! What a policy says of its payloads.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Action, CellRule, Expr, Function, Path, Policy, Source, Star, Statement, Step};
use crate::value::{Class, DecimalMark};

/// What a payload is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// One JSON value.
    #[default]
    Json,
    /// What a broker carries: JSON, or text such as `online`, which stands for a string.
    Mqtt,
    /// A line of `mosquitto_sub -F %j` or `%J`: such a payload, with its topic and receive time.
    Recording,
    /// Rows under a header.
    Csv,
    /// InfluxDB's line protocol.
    Influx,
    /// CBOR.
    Cbor,
    /// MessagePack.
    Msgpack,
    /// Protocol Buffers, by the schema that a policy names.
    Protobuf,
    /// Sparkplug B.
    Sparkplug,
    /// SenML, as JSON or CBOR.
    Senml,
    /// Lines of text.
    Text,
    /// Any bytes.
    Bytes,
}

impl Format {
    /// Those that a policy can name, by their names.
    pub const NAMED: [(&str, Self); 10] = [
        ("json", Self::Json),
        ("csv", Self::Csv),
        ("influx", Self::Influx),
        ("cbor", Self::Cbor),
        ("msgpack", Self::Msgpack),
        ("protobuf", Self::Protobuf),
        ("sparkplug", Self::Sparkplug),
        ("senml", Self::Senml),
        ("text", Self::Text),
        ("bytes", Self::Bytes),
    ];

    /// What a policy calls it.
    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, format)| *format == self).map_or("json", |(name, _)| name)
    }
}

/// What people call it.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Json | Self::Mqtt | Self::Recording => "JSON",
            Self::Csv => "CSV",
            Self::Influx => "line protocol",
            Self::Cbor => "CBOR",
            Self::Msgpack => "MessagePack",
            Self::Sparkplug => "Sparkplug B",
            Self::Senml => "SenML",
            Self::Protobuf | Self::Text | Self::Bytes => self.name(),
        })
    }
}

/// The unit of line protocol's timestamps, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precision(pub(crate) u64);

impl Precision {
    /// The names that InfluxDB has for them.
    pub const NAMED: [(&str, Self); 8] = [
        ("ns", Self(1)),
        ("n", Self(1)),
        ("us", Self(1_000)),
        ("u", Self(1_000)),
        ("ms", Self(1_000_000)),
        ("s", Self(1_000_000_000)),
        ("m", Self(60_000_000_000)),
        ("h", Self(3_600_000_000_000)),
    ];
}

/// A format with its options.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Decoding {
    pub format: Format,
    pub csv: CsvOptions,
    pub precision: Option<Precision>,
    /// Text that cannot be line protocol is read as JSON is.
    pub has_fallback: bool,
    #[cfg(feature = "protobuf")]
    pub schema: Option<crate::decode::protobuf::Schema>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CsvOptions {
    pub separator: Option<u8>,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    pub header: Option<HeaderOption>,
    pub skip: Option<usize>,
    pub decimal: Option<DecimalMark>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HeaderOption {
    /// From 1.
    Row(usize),
    Names(Vec<String>),
}

#[derive(Debug, Default)]
pub(crate) struct PayloadRule {
    /// Its place among the program's decodings.
    pub decoding: Option<u32>,
    /// The policy's own `decimal`.
    pub decimal: Option<DecimalMark>,
    /// With those of the policies that it imports.
    pub needs: Needs,
    pub imports: Vec<u32>,
}

/// What policies read of a CSV row, which shows its header and its decimal mark. Keys are in lower case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Needs {
    pub keys: BTreeSet<String>,
    /// Those that are read as numbers, with no `decimal` that says how.
    pub numbers: BTreeSet<String>,
    /// Those out of which a `regex` cuts such a number, as from `12,5 kWh`.
    pub numbers_in_text: BTreeSet<String>,
    /// Cells are read that no key names.
    pub takes_any: bool,
    /// And these too have no `decimal`.
    pub types_any: bool,
    /// The first that one of the policies states.
    pub decimal: Option<DecimalMark>,
}

impl Needs {
    pub fn add(&mut self, other: &Self) {
        self.keys.extend(other.keys.iter().cloned());
        self.numbers.extend(other.numbers.iter().cloned());
        self.numbers_in_text.extend(other.numbers_in_text.iter().cloned());
        self.takes_any |= other.takes_any;
        self.types_any |= other.types_any;
        self.decimal = self.decimal.or(other.decimal);
    }

    /// Notes what a policy that states no `decimal` reads as numbers.
    pub fn add_numbers_of(&mut self, policy: &Policy) {
        self.add_script(&policy.script);
        policy.condition.iter().for_each(|condition| self.add_test(&condition.test.expr));
        let filters =
            policy.sets.iter().filter_map(|set| set.computation.as_ref()?.filter.as_ref());
        filters.for_each(|filter| self.add_test(&filter.test.expr));
        let columns = policy.sets.iter().flat_map(|set| &set.columns);
        for definition in columns.flat_map(|column| &column.alternatives) {
            self.add_script(&definition.script);
            definition.condition.iter().for_each(|condition| self.add_test(&condition.test.expr));
            match &definition.action {
                Action::Cell(rule) | Action::Note(rule) => self.add_rule(rule),
                Action::Star(Star::Named { rule, .. }) => self.add_rule(rule),
                Action::Star(Star::Listed { paths, .. }) => self.add_paths(paths.iter()),
                Action::Star(_) => self.types_any = true,
                Action::Nothing => {}
            }
        }
    }

    fn add_rule(&mut self, rule: &CellRule) {
        let Some(bring) = rule.source.bring() else { return };
        if let Source::Computed(formula) = &rule.source {
            self.add_test(&formula.value);
        }
        let refinement = rule.refinement.as_deref();
        let mut steps = refinement.iter().flat_map(|refinement| &refinement.steps);
        let mut is_cut_out = false;
        let first = steps.find(|step| {
            is_cut_out |= matches!(step, Step::Regex(_));
            !matches!(step, Step::Regex(_) | Step::Trim | Step::Lower | Step::Upper)
        });
        let is_number = match first {
            Some(step) => step.takes_number(),
            None => rule
                .column_type
                .is_none_or(|declared| matches!(declared.class, Class::Integer | Class::Float)),
        };
        if !is_number || refinement.is_some_and(|refinement| refinement.decimal.is_some()) {
            return;
        } else if let Source::Computed(formula) = &rule.source {
            return self.add_results(&formula.value);
        } else if !is_cut_out {
            return self.add_paths(bring.paths());
        }
        let keys = bring.paths().filter(|it| it.is_in_message()).filter_map(|it| it.keys.first());
        self.numbers_in_text.extend(keys.map(|key| key.to_lowercase()));
    }

    fn add_script(&mut self, script: &[Statement]) {
        script
            .iter()
            .flat_map(|statement| &statement.test)
            .for_each(|test| self.add_test(&test.expr));
    }

    fn add_test(&mut self, test: &Expr) {
        let is_number = |expr: &Expr| matches!(expr, Expr::Number(_) | Expr::Numeral(_));
        for expr in test.descendants() {
            let takes_numbers = match expr {
                Expr::Compare(sides) => is_number(&sides.0) || is_number(&sides.2),
                Expr::In(_, list) => list.iter().any(is_number),
                Expr::Call(function, _) => {
                    matches!(function, Function::Math(_) | Function::Aggregate(_))
                }
                other => matches!(other, Expr::Arithmetic(..)),
            };
            for operand in expr.children().into_iter().filter(|_| takes_numbers) {
                self.add_results(operand);
            }
        }
    }

    /// Notes the paths whose value an expression may have as it is.
    fn add_results(&mut self, expr: &Expr) {
        match expr {
            Expr::Bring(bring) => self.add_paths(bring.paths()),
            Expr::Call(Function::Coalesce, all) => all.iter().for_each(|one| self.add_results(one)),
            Expr::If(branches, otherwise) => {
                branches.iter().for_each(|(_, value)| self.add_results(value));
                self.add_results(otherwise);
            }
            _ => {}
        }
    }

    fn add_paths<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) {
        for path in paths.filter(|path| path.is_in_message()) {
            match path.keys.first() {
                Some(key) if !key.starts_with('\0') => _ = self.numbers.insert(key.to_lowercase()),
                _ => self.types_any = true,
            }
        }
    }
}
