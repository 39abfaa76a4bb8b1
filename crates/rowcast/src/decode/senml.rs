//! SenML, by RFC 8428: each record of a pack, with the base fields applied.

use bumpalo::Bump;

use super::writer::{Flaw, Result, Writer};
use crate::Timestamp;
use crate::json::{Json, Kind};
use crate::text::shorten;
use crate::value::arithmetic::Number;
use crate::value::{Decimal, Raw};

/// In the order of their CBOR labels, from -6.
const LABELS: [&str; 15] =
    ["bs", "bv", "bu", "bt", "bn", "bver", "n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"];
const WORDS: [u64; LABELS.len()] = {
    let mut words = [0; LABELS.len()];
    let mut place = 0;
    while place < words.len() {
        words[place] = word_of(LABELS[place]);
        place += 1;
    }
    words
};
const BASES: usize = 6;
const SUMS: [(&str, &str); 3] = [("bt", "t"), ("bv", "v"), ("bs", "s")];
/// A record counts for at least this much of the size limit, since its row takes several times that.
pub(super) const RECORD_BYTES: usize = 256;
/// A time below this counts from now.
const FIRST_ABSOLUTE_TIME: i128 = 1 << 28;

/// A record's values, in the order of [`LABELS`].
type Fields<'a> = [Option<Json<'a>>; LABELS.len()];

pub(super) struct Pack<'a> {
    arena: &'a Bump,
    is_cbor: bool,
    bases: [Option<Json<'a>>; BASES],
    /// The length of its longest base field.
    pub base_bytes: usize,
}

/// It tells apart any labels of under eight bytes.
const fn word_of(label: &str) -> u64 {
    let mut word = 1;
    let mut rest = label.as_bytes();
    while let [first, others @ ..] = rest {
        word = word << 8 | *first as u64;
        rest = others;
    }
    word
}

fn is_number(json: Json<'_>) -> bool {
    matches!(json.kind(), Kind::Integer | Kind::Real)
}

/// A lone record is a pack of one, which is how a reject keeps it.
pub(super) fn records(pack: Json<'_>) -> impl Iterator<Item = Json<'_>> + Clone {
    pack.elements().chain((!pack.is(Kind::List)).then_some(pack))
}

impl<'a> Pack<'a> {
    fn new(is_cbor: bool, arena: &'a Bump) -> Self {
        Self { arena, is_cbor, bases: [None; BASES], base_bytes: 0 }
    }

    /// Checks all that would leave later records wrong.
    pub fn open(pack: Json<'a>, is_cbor: bool, arena: &'a Bump) -> Result<Self> {
        let mut opened = Self::new(is_cbor, arena);
        let mut has_base = [false; SUMS.len()];
        for (record, number) in records(pack).zip(1..) {
            let flaw = |cause: String| Err(Flaw::new(0, format!("record {number} {cause}")));
            if !record.is(Kind::Object) {
                return flaw(format!("is {}, and not an object", shorten(record.compact(arena))));
            }
            let mut fields: Fields<'a> = [None; LABELS.len()];
            for (key, value) in record.members() {
                let place = opened.place(key);
                if let Some(place) = place {
                    fields[place].get_or_insert(value);
                }
                match place.map(|place| LABELS[place]) {
                    Some(name @ ("bn" | "bu")) if !value.is_string() => {
                        return flaw(format!("has a `{name}` that is no string"));
                    }
                    Some(name @ ("bt" | "bv" | "bs")) if !is_number(value) => {
                        return flaw(format!("has a `{name}` that is no number"));
                    }
                    Some("bn" | "bu" | "bt" | "bv" | "bs" | "bver") => {
                        opened.base_bytes = opened.base_bytes.max(value.compact(arena).len());
                    }
                    None if key.text(arena).ends_with('_') => {
                        let name = shorten(key.text(arena));
                        return flaw(format!("has `{name}`, which a reader must understand"));
                    }
                    _ => {}
                }
            }
            let field = |name| fields[WORDS.iter().position(|&word| word == word_of(name))?];
            for ((base, own), has_base) in SUMS.into_iter().zip(&mut has_base) {
                *has_base = *has_base || field(base).is_some();
                if *has_base && field(own).is_some_and(Json::is_string) {
                    return flaw(format!(
                        "has a `{own}` that is text, which `{base}` cannot be added to"
                    ));
                }
            }
        }
        Ok(opened)
    }

    /// Whether it is a list of records with only the RFC's labels, and a name and a value among them.
    pub fn is_one(pack: Json<'a>, is_cbor: bool, arena: &'a Bump) -> bool {
        let opened = Self::new(is_cbor, arena);
        let places = pack.elements().flat_map(Json::members).map(|(key, _)| opened.place(key));
        let has = |names: &[&str]| places.clone().flatten().any(|at| names.contains(&LABELS[at]));
        places.clone().all(|place| place.is_some())
            && has(&["n", "bn"])
            && has(&["v", "vs", "vb", "vd", "s"])
    }

    fn place(&self, key: Json<'a>) -> Option<usize> {
        let key = key.text(self.arena);
        if self.is_cbor
            && let Ok(label @ -6..=8) = key.parse::<i8>()
        {
            return Some((label + 6) as usize);
        }
        // Numbers compare much quicker than texts.
        let word = (key.len() <= 4).then(|| word_of(key))?;
        WORDS.iter().position(|&label| label == word)
    }

    /// Takes in a record. Tells whether it has more than base fields, and then has written it.
    pub fn write(&mut self, record: Json<'a>, now: Timestamp, out: &mut Writer) -> Result<bool> {
        let arena = self.arena;
        let mut fields: Fields<'a> = [None; LABELS.len()];
        let mut has_others = false;
        for (key, value) in record.members() {
            match self.place(key) {
                Some(place) => fields[place] = Some(value),
                None => has_others = true,
            }
        }
        for (base, stated) in self.bases.iter_mut().zip(fields) {
            *base = stated.or(*base);
        }
        if !has_others && fields[BASES..].iter().all(Option::is_none) {
            return Ok(false);
        }
        let [base_sum, base_value, base_unit, base_time, base_name, version] = self.bases;
        let [.., name, unit, value, string, flag, sum, time, update_time, data] = fields;
        let text =
            |json: Option<Json<'a>>| json.map_or("", |json| Raw::of(json, arena).text(arena));
        out.text.clear();
        out.raw("{");
        if base_name.or(name).is_some() {
            out.plain_key("n");
            out.string(&[text(base_name), text(name)].concat(), 0)?;
        }
        let time = self.sum(base_time, time).unwrap_or("0");
        let mut member = |key, json: Option<&str>| {
            if let Some(json) = json {
                out.plain_key(key);
                out.raw(json);
            }
        };
        let json = |value: Option<Json<'a>>| value.map(|value| value.compact(arena));
        member("u", json(unit.or(base_unit)));
        member("t", Some(self.absolute(time, now)));
        member("v", value.and(self.sum(base_value, value)));
        member("vs", json(string));
        member("vb", json(flag));
        // JSON has these bytes in the alphabet for URLs, with no padding.
        let for_urls = |text: &str| text.replace('+', "-").replace('/', "_").replace('=', "");
        let respelled = json(data).filter(|_| self.is_cbor).map(for_urls);
        member("vd", respelled.as_deref().or(json(data)));
        member("s", self.sum(base_sum, sum));
        member("ut", json(update_time));
        member("bver", json(version).filter(|version| *version != "10"));
        for (key, value) in
            record.members().filter(|(key, _)| has_others && self.place(*key).is_none())
        {
            out.key(key.text(arena), 0)?;
            out.raw(value.compact(arena));
        }
        out.raw("}");
        out.check(0, 0).map(|()| true)
    }

    /// A field plus its base, as JSON. One that is no number stays, for its column to judge.
    fn sum(&self, base: Option<Json<'a>>, own: Option<Json<'a>>) -> Option<&'a str> {
        let added = match (base, own) {
            (Some(base), Some(own)) if is_number(own) => self.plus(base.spelling(), own.spelling()),
            _ => None,
        };
        added.or_else(|| Some(own.or(base)?.compact(self.arena)))
    }

    fn plus(&self, a: &str, b: &str) -> Option<&'a str> {
        let [a, b] = [a, b].map(|text| Number::of(Raw::Number(text)).ok());
        Some(self.arena.alloc_str(&a?.plus(&b?).text()))
    }

    fn absolute(&self, time: &'a str, now: Timestamp) -> &'a str {
        match Decimal::parse(time).and_then(|time| time.floor_scaled(0)) {
            Some((..FIRST_ABSOLUTE_TIME, _)) => {
                self.plus(&format!("{}e-6", now.as_micros()), time).unwrap_or(time)
            }
            _ => time,
        }
    }
}
