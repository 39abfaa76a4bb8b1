//! Lowers what a column does beyond its type: `null_if`, times, bounds and `on_error`.

use chrono_tz::Tz;

use super::constant::ConstantRole;
use super::path::{self, Origin};
use super::{Lowering, step};
use crate::code::Code;
use crate::plan::{Addition, Bring, Constant, OnError, Refinement, Step, Term};
use crate::syntax::Span;
use crate::syntax::tree::{Data, Node};
use crate::text::{nearest, shorten};
use crate::value::clock::{self, Clock, SIDES, Side, UNITS};
use crate::value::{Class, ColumnType, Decimal, DecimalMark};

pub(super) const ATTRIBUTES: &[&str] = &[
    "null_if",
    "decimal",
    "unit",
    "format",
    "timezone",
    "ambiguous",
    "add",
    "min",
    "max",
    "on_error",
];
const DECIMAL_MARKS: [(&str, DecimalMark); 2] =
    [(",", DecimalMark::Comma), (".", DecimalMark::Point)];
pub(super) const ON_ERROR: [(&str, Option<OnError>); 4] = [
    ("reject", None),
    ("null", Some(OnError::Null)),
    ("default", Some(OnError::Default)),
    ("skip", Some(OnError::Skip)),
];

impl Lowering<'_, '_> {
    pub(super) fn on_error(&mut self, owner: &Node) -> Option<Option<OnError>> {
        if let Some(null) =
            owner.member("on_error").filter(|member| matches!(member.value.data, Data::Null))
        {
            self.build.warn(
                Code::LikelyMistake,
                null.value.span,
                "an attribute that is null is absent",
                "to store NULL, put it in quotes: \"null\"",
            );
        }
        self.build.word(owner.get("on_error")?, "on_error", &ON_ERROR)
    }

    /// The decimal mark that a policy or a column states.
    pub(super) fn decimal_mark(&mut self, owner: &Node) -> Option<DecimalMark> {
        let mark = self.build.word(owner.get("decimal")?, "decimal", &DECIMAL_MARKS);
        self.build.program.has_decimal_comma |= mark == Some(DecimalMark::Comma);
        mark
    }

    fn column_mark(
        &mut self,
        node: &Node,
        column_type: Option<ColumnType>,
        steps: &[Step],
    ) -> Option<DecimalMark> {
        let numeric = [Class::Integer, Class::Float];
        if steps.iter().any(Step::takes_number)
            || column_type.is_some_and(|declared| numeric.contains(&declared.class))
        {
            return self.decimal_mark(node).or(self.decimal);
        }
        self.suited(node, "decimal", column_type, &numeric, "an int or float");
        None
    }

    /// `None` where the column has none of these.
    pub(super) fn refinement(
        &mut self,
        node: &Node,
        column_type: Option<ColumnType>,
        steps: Vec<Step>,
        origin: Origin,
    ) -> Option<Box<Refinement>> {
        self.note_extensions(node, ATTRIBUTES);
        let on_error = self.on_error(node).unwrap_or(self.default_on_error);
        let stated = |attribute: &&str| {
            Some(format!("{attribute} {}", shorten(&node.get(attribute)?.compact())))
        };
        let mut clauses: Vec<_> =
            [&["null_if", "apply"], &ATTRIBUTES[1..9]].concat().iter().filter_map(stated).collect();
        let decimal = self.column_mark(node, column_type, &steps);
        if let Some(mark) = decimal.filter(|_| node.get("decimal").is_none()) {
            let name = if mark == DecimalMark::Comma { "comma" } else { "point" };
            clauses.push(format!("with a decimal {name}"));
        }
        if on_error.is_none()
            && steps.is_empty()
            && clauses.len() == usize::from(node.get("apply").is_some())
        {
            return None;
        }
        let on_error = on_error.map(|on_error| {
            let fate = match on_error {
                OnError::Skip => "the row is skipped",
                OnError::Default if node.member("default").is_some() => "stored as the default",
                _ => "stored as NULL",
            };
            clauses.push(format!("on an error, {fate}"));
            (on_error, self.build.counter(node.span, fate))
        });
        let null_if = match node.get("null_if") {
            Some(values) if !self.build.unbound_in(values) => values.one_or_many(),
            _ => &[],
        };
        let min = self.bound(node, "min", column_type);
        let max = self.bound(node, "max", column_type);
        if let (Some(Constant::Value(min)), Some(Constant::Value(max)), Some(written)) =
            (&min, &max, node.get("max"))
            && max.is_below(*min)
        {
            self.build.fail(Code::BadAttribute, written.span, "`max` is below `min`", "swap them");
        }
        Some(Box::new(Refinement {
            null_if: null_if.iter().map(step::literal).collect(),
            steps,
            decimal,
            clock: self.clock(node, column_type),
            add: self.addition(node, column_type, origin),
            min,
            max,
            on_error,
            text: clauses.join(", "),
        }))
    }

    /// An attribute, if the column is of a class that takes it.
    fn suited<'n>(
        &mut self,
        node: &'n Node,
        attribute: &str,
        column_type: Option<ColumnType>,
        classes: &[Class],
        named: &str,
    ) -> Option<&'n Node> {
        let value = node.get(attribute)?;
        let span = node.member(attribute)?.key_span;
        if column_type.is_some_and(|declared| classes.contains(&declared.class)) {
            return Some(value);
        }
        let message = format!("`{attribute}` is for {named} column");
        let help = "change the column's \"type\", or remove this";
        // Published policies note a reading's unit this way.
        if attribute == "unit" && !UNITS.iter().any(|(unit, _)| value.as_str() == Some(unit)) {
            self.build.warn(Code::UnknownAttribute, span, message, help);
            return None;
        }
        self.build.error(Code::BadAttribute, span, message, help)
    }

    fn bound(
        &mut self,
        node: &Node,
        attribute: &str,
        column_type: Option<ColumnType>,
    ) -> Option<Constant> {
        let ordered = [Class::Integer, Class::Float, Class::Timestamp, Class::Date];
        let value =
            self.suited(node, attribute, column_type, &ordered, "a number, timestamp or date")?;
        self.constant(value, column_type, None, ConstantRole::Bound)
    }

    fn clock(&mut self, node: &Node, column_type: Option<ColumnType>) -> Option<Clock> {
        let temporal = [Class::Timestamp, Class::Date, Class::Time];
        let [unit, formats, zone, side] =
            ["unit", "format", "timezone", "ambiguous"].map(|attribute| {
                self.suited(node, attribute, column_type, &temporal, "a timestamp, date or time")
            });
        if let (Some(side), None) = (side, zone) {
            let help = "add the device's zone, such as \"timezone\": \"Europe/Berlin\"";
            self.build.fail(Code::BadAttribute, side.span, "`ambiguous` needs a `timezone`", help);
        }
        if unit.is_none() && formats.is_none() && zone.is_none() {
            return None;
        }
        let build = &mut *self.build;
        if let Some(empty) = formats.filter(|formats| formats.one_or_many().is_empty()) {
            build.fail(
                Code::BadAttribute,
                empty.span,
                "this list has no format",
                "add one, such as \"%d.%m.%Y\"",
            );
        }
        let format = |node: &Node| {
            let compiled =
                clock::format(build.text(node, "format", "\"format\": \"%d.%m.%Y %H:%M\"")?);
            let help = match compiled {
                Ok(items)
                    if column_type
                        .is_none_or(|declared| clock::is_complete(&items, declared.class)) =>
                {
                    return Some(items);
                }
                Ok(_) => {
                    "it must give the year, month and day, unless the column is a time; and %I needs %p"
                }
                Err(help) => help,
            };
            build.error(Code::BadAttribute, node.span, "this format cannot be used", help)
        };
        let formats =
            formats.map_or(&[][..], Node::one_or_many).iter().filter_map(format).collect();
        let zone = zone.and_then(|node| self.zone(node));
        let build = &mut *self.build;
        let unit = unit.and_then(|unit| build.word(unit, "unit", &UNITS));
        let ambiguous = side.and_then(|side| build.word(side, "ambiguous", &SIDES));
        if let Some(side) = side.filter(|_| ambiguous == Some(Side::Order))
            && column_type.is_some_and(|declared| declared.class != Class::Timestamp)
        {
            build.fail(
                Code::BadAttribute,
                side.span,
                "order settles only a timestamp",
                "write \"earlier\" or \"later\"",
            );
        }
        Some(Clock { unit, formats, zone, ambiguous })
    }

    /// That of a `timezone`. `None` too if it names a variable that is not set.
    pub(super) fn zone(&mut self, node: &Node) -> Option<Tz> {
        let name = self.build.text(node, "timezone", "\"timezone\": \"Europe/Berlin\"")?;
        let name = match name.strip_prefix('!') {
            Some(variable) => self.build.optional_variable(variable)?,
            None => name,
        };
        self.named_zone(name, node.span, Code::BadAttribute)
    }

    pub(super) fn named_zone(&mut self, name: &str, span: Span, code: Code) -> Option<Tz> {
        name.parse().ok().or_else(|| {
            let help = match nearest(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name())) {
                Some(other) => format!("did you mean `{other}`?"),
                None => "give a name of the IANA database, such as Europe/Berlin".to_owned(),
            };
            self.build.error(code, span, format!("there is no time zone `{}`", shorten(name)), help)
        })
    }

    fn addition(
        &mut self,
        node: &Node,
        column_type: Option<ColumnType>,
        origin: Origin,
    ) -> Option<Addition> {
        let add = self.suited(node, "add", column_type, &[Class::Timestamp], "a timestamp")?;
        self.build.as_object(add, "add", &["bring", "times", "unit"])?;
        let unit = self.build.required(add, "unit", "\"ms\"");
        let amount = self.build.required(add, "bring", "\"@index\"");
        let power = unit.and_then(|unit| self.build.word(unit, "unit", &UNITS));
        let factors: Vec<_> = amount
            .into_iter()
            .chain(add.get("times"))
            .map(|node| self.factor(node, origin))
            .collect();
        Some(Addition { factors: factors.into_iter().collect::<Option<_>>()?, power: power? })
    }

    /// A number, or a bring with its probe.
    fn factor(&mut self, node: &Node, origin: Origin) -> Option<(Bring, Option<u32>)> {
        if let Some(text) = node.as_text()
            && Decimal::parse(text).is_some()
        {
            return Some((Bring::new(vec![Term::Text(text.to_owned())], text), None));
        }
        if let Some(bring) = self.bring(node, origin)
            && path::constant_text(&bring).is_none()
        {
            let probe = self.build.probe(node.span, &bring.text);
            return Some((bring, Some(probe)));
        }
        let help = "for example: 250, or \"@root[dt]\"";
        self.build.error(Code::BadAttribute, node.span, "this is neither a number nor a path", help)
    }
}

pub(super) fn has_unit(node: &Node) -> bool {
    node.get("unit").is_some_and(|unit| UNITS.iter().any(|(name, _)| unit.as_str() == Some(name)))
}
