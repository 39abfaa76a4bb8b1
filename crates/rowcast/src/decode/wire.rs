//! The fields of a protobuf message, read where they lie.
//!
//! A message that is decoded into structs can take a hundred times its size, and this takes nothing.

use super::writer::{Flaw, Result};

/// Some bytes of a payload.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub bytes: &'a [u8],
    /// Where they start in it.
    pub at: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    Bytes(Message<'a>),
}

pub(super) fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(super) fn put_number(out: &mut Vec<u8>, field: u64, number: u64) {
    put_varint(out, field << 3);
    put_varint(out, number);
}

pub(super) fn put_bytes(out: &mut Vec<u8>, field: u64, bytes: &[u8]) {
    put_varint(out, field << 3 | 2);
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

impl<'a> Message<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn text(self) -> Result<&'a str> {
        str::from_utf8(self.bytes).map_err(|_| Flaw::new(self.at, "a string is not UTF-8"))
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Result<Self> {
        let at = self.at;
        let bytes = self.bytes.split_off(..length);
        let bytes = bytes.ok_or_else(|| Flaw::new(at, "a field is longer than its message"))?;
        self.at += length;
        Ok(Self { bytes, at })
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for (index, &byte) in self.bytes.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return self.take(index + 1).map(|_| number);
            }
        }
        Err(Flaw::new(self.at, "a number does not end"))
    }

    #[inline(always)]
    pub fn fixed(&mut self, width: usize) -> Result<u64> {
        let bytes = self.take(width)?.bytes.iter();
        Ok(bytes.rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The next field's number and value.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Option<(u64, Wire<'a>)>> {
        if self.bytes.is_empty() {
            return Ok(None);
        }
        let at = self.at;
        let key = self.varint()?;
        let value = match key & 7 {
            0 if key > 7 => Wire::Varint(self.varint()?),
            1 if key > 7 => Wire::Fixed64(self.fixed(8)?),
            2 if key > 7 => {
                let length = self.varint()?;
                Wire::Bytes(self.take(length.try_into().unwrap_or(usize::MAX))?)
            }
            5 if key > 7 => Wire::Fixed32(self.fixed(4)? as u32),
            _ => return Err(Flaw::new(at, "no field starts here")),
        };
        Ok(Some((key >> 3, value)))
    }

    /// The bytes of the next field that has this number.
    #[inline]
    pub fn next_of(&mut self, number: u64) -> Result<Option<Self>> {
        while let Some(field) = self.field()? {
            if let (found, Wire::Bytes(bytes)) = field
                && found == number
            {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }
}
