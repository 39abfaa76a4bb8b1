//! Numbers that are packed in bytes, or written in another base.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::{Fault, Raw, arithmetic, blob};
use crate::json::Kind;

/// How a message holds bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteSpelling {
    Hex,
    Base64,
    /// A list of bytes.
    Bytes,
    /// A list of 16-bit words, high byte first.
    Registers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NumberKind {
    Signed,
    Unsigned,
    Float,
}

/// Where the bytes ABCD of a number stand, A being the highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteOrder {
    Abcd,
    Dcba,
    Cdab,
    Badc,
}

#[derive(Debug)]
pub(crate) struct Unpack {
    pub kind: NumberKind,
    /// In bytes. It is even, or 1, where the order swaps within words.
    pub width: usize,
    pub from: ByteSpelling,
    pub at: usize,
    pub order: ByteOrder,
}

impl ByteSpelling {
    pub const NAMED: [(&str, Self); 4] = [
        ("hex", Self::Hex),
        ("base64", Self::Base64),
        ("bytes", Self::Bytes),
        ("registers", Self::Registers),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    pub fn bytes<'a>(self, raw: Raw<'a>, arena: &'a Bump) -> Option<&'a [u8]> {
        let width = match (self, raw) {
            (Self::Hex, Raw::Text(text) | Raw::Number(text)) => return hex(text, arena),
            (Self::Base64, Raw::Text(text) | Raw::Number(text)) => {
                return blob::base64(text, arena);
            }
            (Self::Hex | Self::Base64, _) => return None,
            (Self::Bytes, _) => 1,
            (Self::Registers, _) => 2,
        };
        let mut bytes = ArenaVec::new_in(arena);
        let mut add = |element: Raw<'_>| {
            let range = -(1 << (8 * width - 1))..1 << (8 * width);
            let word = arithmetic::word(element).ok().filter(|word| range.contains(word))?;
            bytes.extend_from_slice(&(word as u16).to_be_bytes()[2 - width..]);
            Some(())
        };
        match raw {
            Raw::Nested(list) if list.is(Kind::List) => {
                list.elements().try_for_each(|element| add(Raw::of(element, arena)))?
            }
            single => add(single)?,
        }
        Some(bytes.into_bump_slice())
    }
}

fn without_prefix<'t>(text: &'t str, prefix: &str) -> &'t str {
    let parts = text.split_at_checked(prefix.len());
    parts.filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map_or(text, |(_, rest)| rest)
}

/// Pairs of digits, which spaces, colons or dashes may part.
fn hex<'a>(text: &str, arena: &'a Bump) -> Option<&'a [u8]> {
    let mut bytes = ArenaVec::with_capacity_in(text.len() / 2, arena);
    for group in text.trim().split([' ', ':', '-']) {
        let (pairs, []) = without_prefix(group, "0x").as_bytes().as_chunks() else { return None };
        for pair in pairs {
            let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
            bytes.push((high? << 4 | low?) as u8);
        }
    }
    Some(bytes.into_bump_slice())
}

impl Unpack {
    pub fn apply<'a>(&self, raw: Raw<'a>, arena: &'a Bump) -> Result<Raw<'a>, Fault> {
        let all = self.from.bytes(raw, arena).ok_or(Fault::NotBytes)?;
        let packed = all.get(self.at..).and_then(|rest| rest.get(..self.width));
        let packed = packed.ok_or(Fault::TooFewBytes)?;
        let last = self.width - 1;
        let place = |rank: usize| match self.order {
            ByteOrder::Abcd => rank,
            ByteOrder::Dcba => last - rank,
            ByteOrder::Cdab => ((last - rank) ^ 1).min(last),
            ByteOrder::Badc => (rank ^ 1).min(last),
        };
        let bits = (0..self.width).fold(0, |bits, rank| bits << 8 | u64::from(packed[place(rank)]));
        let spare = 64 - 8 * self.width;
        let mut integer = itoa::Buffer::new();
        let mut float = zmij::Buffer::new();
        let text = match (self.kind, f32::from_bits(bits as u32), f64::from_bits(bits)) {
            (NumberKind::Unsigned, ..) => integer.format(bits),
            (NumberKind::Signed, ..) => integer.format((bits << spare).cast_signed() >> spare),
            (_, single, _) if self.width == 4 && single.is_finite() => float.format(single),
            (_, _, double) if self.width == 8 && double.is_finite() => float.format(double),
            _ => return Ok(Raw::Null),
        };
        Ok(Raw::Number(arena.alloc_str(text)))
    }
}

/// The integer that a text spells in base 2, 8 or 16.
pub(crate) fn radix<'a>(raw: Raw<'a>, base: u32, arena: &'a Bump) -> Result<Raw<'a>, Fault> {
    let (Raw::Text(text) | Raw::Number(text)) = raw else { return Err(Fault::NotInBase) };
    let text = text.trim();
    let prefix = match base {
        2 => "0b",
        8 => "0o",
        _ => "0x",
    };
    let digits = without_prefix(text.strip_prefix(['-', '+']).unwrap_or(text), prefix);
    let size = i128::from_str_radix(digits, base).ok().filter(|_| !digits.starts_with(['-', '+']));
    let size = size.ok_or(Fault::NotInBase)?;
    let number = if text.starts_with('-') { -size } else { size };
    Ok(Raw::Number(arena.alloc_str(itoa::Buffer::new().format(number))))
}
