//! The metrics of one message, named and typed by a birth.

use std::borrow::Cow;

use super::super::wire::{self, Message, Wire};
use super::super::writer::{Flaw, Result, Writer};
use super::births::{Birth, Known};
use super::value::{self, Datum};
use crate::text::shorten;
use crate::{Code, limits};

pub(super) const NAME: u64 = 1;
pub(super) const TIMESTAMP: u64 = 3;
pub(super) const DATATYPE: u64 = 4;
const IS_HISTORICAL: u64 = 5;
pub(super) const BOOLEAN_VALUE: u64 = 14;
/// About what a failure or a known metric takes beside its bytes.
const NOTE_BYTES: usize = 64;

#[derive(Clone, Copy, Default)]
struct Metric<'a> {
    name: Option<Message<'a>>,
    alias: Option<u64>,
    timestamp: Option<u64>,
    datatype: Option<u32>,
    is_historical: Option<bool>,
    properties: Option<Message<'a>>,
    datum: Option<Datum<'a>>,
}

impl<'a> Metric<'a> {
    #[inline(always)]
    fn parse(mut fields: Message<'a>) -> Result<Self> {
        let mut metric = Self::default();
        let mut is_null = false;
        while let Some(field) = fields.field()? {
            match field {
                (NAME, Wire::Bytes(name)) => {
                    metric.name = Some(name).filter(|it| !it.bytes.is_empty())
                }
                (2, Wire::Varint(alias)) => metric.alias = Some(alias),
                (TIMESTAMP, Wire::Varint(millis)) => metric.timestamp = Some(millis),
                (DATATYPE, Wire::Varint(number)) => {
                    metric.datatype = Some(number as u32).filter(|&it| it > 0)
                }
                (IS_HISTORICAL, Wire::Varint(flag)) => metric.is_historical = Some(flag != 0),
                (7, Wire::Varint(flag)) => is_null = flag != 0,
                (9, Wire::Bytes(set)) => metric.properties = Some(set),
                (16, Wire::Bytes(bytes)) => metric.datum = Some(Datum::Bytes(bytes)),
                (17, Wire::Bytes(set)) => metric.datum = Some(Datum::DataSet(set)),
                (18, Wire::Bytes(template)) => metric.datum = Some(Datum::Template(template)),
                (number @ 10..=15, wire) => {
                    let wrong = || Flaw::new(fields.at, "a value is not of its field's type");
                    metric.datum = Some(Datum::scalar(number - 10, wire).ok_or_else(wrong)?);
                }
                _ => {}
            }
        }
        Ok(Self { datum: if is_null { Some(Datum::Null) } else { metric.datum }, ..metric })
    }
}

/// The template instance that a metric is a member of.
#[derive(Clone, Copy, Default)]
pub(super) struct Parent<'p> {
    name: &'p str,
    timestamp: Option<u64>,
    is_historical: Option<bool>,
    depth: usize,
}

pub(super) struct Metrics<'m> {
    pub out: &'m mut Writer,
    pub birth: Option<&'m Birth>,
    /// `Some` in a birth, which gathers what it says.
    pub known: Option<Vec<Known>>,
    pub bd_seq: Option<u64>,
    /// Each with the bytes of a metric that stands by itself.
    pub failures: Vec<(Flaw, Vec<u8>)>,
    /// What those two lists take.
    pub noted_bytes: usize,
}

#[cold]
fn needs_birth(at: usize, cause: String) -> Flaw {
    let help = "have the node send its birth, which `rowcast serve --rebirth` asks for; `rowcast \
                rejects replay` then stores this";
    Flaw::new(at, cause).with(Code::UnknownAlias, help)
}

impl Metrics<'_> {
    /// Writes a metric, or the members that stand for it. A flaw of its own costs no other.
    pub fn add(&mut self, bytes: Message<'_>, parent: Parent<'_>) -> Result {
        let start = self.out.text.len();
        let own = Metric::parse(bytes);
        let inherit = |own: Metric<'_>| Parent {
            timestamp: own.timestamp.or(parent.timestamp),
            is_historical: own.is_historical.or(parent.is_historical),
            ..parent
        };
        let name = own.as_ref().ok().and_then(|own| own.name);
        let failures = self.failures.len();
        match own.and_then(|own| self.write(own, bytes.at, inherit(own))) {
            Err(flaw) if flaw.code() == Code::TooLarge => return Err(flaw),
            Err(flaw) => {
                self.out.text.truncate(start);
                self.failures.truncate(failures);
                let alone = standalone(bytes, name, parent);
                self.noted_bytes += 4 * NOTE_BYTES + alone.len();
                self.failures.push((flaw, alone));
            }
            Ok(()) => {}
        }
        self.out.check(self.noted_bytes, bytes.at)
    }

    #[inline(always)]
    fn write(&mut self, metric: Metric<'_>, at: usize, scope: Parent<'_>) -> Result {
        let stated = match metric.name.map(Message::text).transpose()? {
            Some(name) if scope.depth > 0 => Some(Cow::Owned(format!("{}/{name}", scope.name))),
            other => other.map(Cow::Borrowed),
        };
        let known = self.birth.and_then(|birth| match &stated {
            Some(_) if metric.datatype.is_some() => None,
            Some(name) => birth.by_name(name),
            None => birth.by_alias(metric.alias?),
        });
        let Some(name) = stated.as_deref().or(known.map(|Known(name, ..)| &**name)) else {
            return Err(match metric.alias {
                Some(alias) => needs_birth(
                    at,
                    format!("no birth that still holds has named the alias {alias}"),
                ),
                None => Flaw::new(at, "a metric has neither a name nor an alias"),
            });
        };
        let datatype = metric.datatype.or(known.and_then(|Known(.., datatype)| *datatype));
        if let Some(known) = &mut self.known {
            self.noted_bytes += NOTE_BYTES + name.len();
            known.push(Known(name.into(), metric.alias, datatype));
        }
        match metric.datum {
            Some(Datum::Template(template)) => {
                return self.members(template, Parent { name, depth: scope.depth + 1, ..scope });
            }
            Some(Datum::Int(number) | Datum::Long(number)) => {
                if name == "bdSeq" {
                    self.bd_seq = Some(number);
                } else if !datatype.is_some_and(value::is_known) {
                    let cause =
                        format!("no birth has given the type of the integer `{}`", shorten(name));
                    return Err(needs_birth(at, cause));
                }
            }
            _ => {}
        }
        let out = &mut *self.out;
        out.comma();
        out.raw("{\"name\":");
        out.string(name, at)?;
        for (key, number) in [("alias", metric.alias), ("timestamp", scope.timestamp)] {
            if let Some(number) = number {
                out.plain_key(key);
                out.integer(number);
            }
        }
        value::write_type(datatype, out);
        if let Some(datum) = metric.datum {
            out.plain_key("value");
            datum.write(datatype, at, 0, out)?;
        }
        if let Some(flag) = scope.is_historical {
            out.plain_key("isHistorical");
            out.flag(flag);
        }
        if let Some(set) = metric.properties {
            out.plain_key("properties");
            value::properties(set, 0, out)?;
        }
        out.raw("}");
        Ok(())
    }

    #[inline(never)]
    fn members(&mut self, template: Message<'_>, parent: Parent<'_>) -> Result {
        if parent.depth > limits::DEPTH {
            return Err(Flaw::too_deep(template.at));
        }
        // Each level holds its name while its members are read.
        self.out.check(parent.depth * parent.name.len(), template.at)?;
        let [mut fields, mut members] = [template; 2];
        while let Some(field) = fields.field()? {
            if matches!(field, (5, Wire::Varint(1..))) {
                return Ok(());
            }
        }
        while let Some(member) = members.next_of(2)? {
            self.add(member, parent)?;
        }
        Ok(())
    }
}

/// A member with what it inherits. Of two fields with one number, the later counts.
#[cold]
fn standalone(bytes: Message<'_>, name: Option<Message<'_>>, parent: Parent<'_>) -> Vec<u8> {
    let mut alone = Vec::new();
    let inherited =
        [(TIMESTAMP, parent.timestamp), (IS_HISTORICAL, parent.is_historical.map(u64::from))];
    for (field, number) in inherited {
        number.into_iter().for_each(|number| wire::put_number(&mut alone, field, number));
    }
    alone.extend_from_slice(bytes.bytes);
    if let Some(name) = name.filter(|_| parent.depth > 0) {
        wire::put_bytes(&mut alone, NAME, &[parent.name.as_bytes(), name.bytes].join(&b'/'));
    }
    alone
}
