//! MessagePack.

use rmp::Marker;

use super::packed::{Head, Stop, Syntax, Transcoder, big_endian};
use super::writer::{Flaw, Result};

const TIMESTAMP: i8 = -1;
const NANOS: i128 = 1_000_000_000;

pub(super) struct Msgpack;

impl Syntax for Msgpack {
    #[inline(always)]
    fn head(bytes: &[u8]) -> std::result::Result<(Head, usize), Stop> {
        use Marker::*;
        let (&first, rest) = bytes.split_first().ok_or(Stop::Cut)?;
        let sized = |width: usize, head: fn(u64) -> Head| {
            Ok((head(big_endian(rest.get(..width).ok_or(Stop::Cut)?)), 1 + width))
        };
        let extension = |width: usize, fixed: usize| {
            let (kind, length) =
                rest.get(..=width).and_then(<[u8]>::split_last).ok_or(Stop::Cut)?;
            Ok((
                Head::Extension(kind.cast_signed(), fixed + big_endian(length) as usize),
                2 + width,
            ))
        };
        let text = |length| Head::Text(Some(length as usize));
        let binary = |length| Head::Bytes(Some(length as usize));
        let list = |length| Head::List(Some(length as usize));
        let map = |length| Head::Map(Some(length as usize));
        match Marker::from_u8(first) {
            FixPos(number) => Ok((Head::Unsigned(number.into()), 1)),
            FixNeg(number) => Ok((signed(number.into()), 1)),
            FixStr(length) => Ok((text(length.into()), 1)),
            FixArray(length) => Ok((list(length.into()), 1)),
            FixMap(length) => Ok((map(length.into()), 1)),
            Null => Ok((Head::Null, 1)),
            True => Ok((Head::Bool(true), 1)),
            False => Ok((Head::Bool(false), 1)),
            U8 => sized(1, Head::Unsigned),
            U16 => sized(2, Head::Unsigned),
            U32 => sized(4, Head::Unsigned),
            U64 => sized(8, Head::Unsigned),
            I8 => sized(1, |bits| signed((bits as i8).into())),
            I16 => sized(2, |bits| signed((bits as i16).into())),
            I32 => sized(4, |bits| signed((bits as i32).into())),
            I64 => sized(8, |bits| signed(bits.cast_signed())),
            F32 => sized(4, |bits| Head::Single(f32::from_bits(bits as u32))),
            F64 => sized(8, |bits| Head::Double(f64::from_bits(bits))),
            Str8 => sized(1, text),
            Str16 => sized(2, text),
            Str32 => sized(4, text),
            Bin8 => sized(1, binary),
            Bin16 => sized(2, binary),
            Bin32 => sized(4, binary),
            Array16 => sized(2, list),
            Array32 => sized(4, list),
            Map16 => sized(2, map),
            Map32 => sized(4, map),
            FixExt1 => extension(0, 1),
            FixExt2 => extension(0, 2),
            FixExt4 => extension(0, 4),
            FixExt8 => extension(0, 8),
            FixExt16 => extension(0, 16),
            Ext8 => extension(1, 0),
            Ext16 => extension(2, 0),
            Ext32 => extension(4, 0),
            Reserved => Err(Stop::Malformed),
        }
    }

    fn tagged(msgpack: &mut Transcoder<'_, Self>, head: Head, _: usize) -> Result {
        let Head::Extension(kind, length) = head else { return Ok(()) };
        let at = msgpack.at;
        let bytes = msgpack.take(length)?;
        let (seconds, nanos) = match (kind, length) {
            (TIMESTAMP, 4) => (big_endian(bytes), 0),
            (TIMESTAMP, 8) => (big_endian(bytes) & ((1 << 34) - 1), big_endian(bytes) >> 34),
            (TIMESTAMP, 12) => (big_endian(&bytes[4..]), big_endian(&bytes[..4])),
            (TIMESTAMP, _) => return Err(Flaw::new(at, "a timestamp has not 4, 8 or 12 bytes")),
            _ => return msgpack.out.base64(bytes, at),
        };
        msgpack.out.time(i128::from(seconds.cast_signed()) * NANOS + i128::from(nanos), at)
    }
}

fn signed(number: i64) -> Head {
    u64::try_from(number).map_or(Head::Negative(!number as u64), Head::Unsigned)
}
