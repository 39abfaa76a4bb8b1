//! CBOR, by RFC 8949.
//!
//! Its heads are read here, since those of `ciborium-ll` took over a quarter of a load's time.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::{BigInt, Sign};
use half::f16;

use super::packed::{Head, Stop, Syntax, Transcoder, big_endian};
use super::writer::{Flaw, Result};
use crate::value::Decimal;

const EPOCH: u64 = 1;
const BIGNUM: u64 = 2;
const NEGATIVE_BIGNUM: u64 = 3;
const DECIMAL_FRACTION: u64 = 4;
const BIGFLOAT: u64 = 5;
/// Beyond these, the digits of a number would take long to find.
const BIGNUM_BYTES: usize = 1024;
const EXPONENT: u64 = 1100;

pub(super) struct Cbor;

impl Syntax for Cbor {
    #[inline(always)]
    fn head(bytes: &[u8]) -> std::result::Result<(Head, usize), Stop> {
        let (&first, rest) = bytes.split_first().ok_or(Stop::Cut)?;
        let (argument, length) = match first & 31 {
            small @ ..24 => (Some(small.into()), 1),
            code @ 24..28 => {
                let width = 1 << (code - 24);
                (Some(big_endian(rest.get(..width).ok_or(Stop::Cut)?)), 1 + width)
            }
            31 => (None, 1),
            _ => return Err(Stop::Malformed),
        };
        let size = argument.map(|size: u64| size.try_into().unwrap_or(usize::MAX));
        let head = match (first >> 5, argument, length - 1) {
            (0, Some(number), _) => Head::Unsigned(number),
            (1, Some(below), _) => Head::Negative(below),
            (2, ..) => Head::Bytes(size),
            (3, ..) => Head::Text(size),
            (4, ..) => Head::List(size),
            (5, ..) => Head::Map(size),
            (6, Some(tag), _) => Head::Tag(tag),
            (7, Some(bits), 8) => Head::Double(f64::from_bits(bits)),
            (7, Some(bits), 4) => Head::Single(f32::from_bits(bits as u32)),
            (7, Some(bits), 2) => Head::Double(f16::from_bits(bits as u16).into()),
            (7, Some(simple @ (20 | 21)), _) => Head::Bool(simple == 21),
            (7, Some(_), _) => Head::Null,
            (7, None, _) => Head::Break,
            _ => return Err(Stop::Malformed),
        };
        Ok((head, length))
    }

    fn tagged(cbor: &mut Transcoder<'_, Self>, head: Head, depth: usize) -> Result {
        let at = cbor.at;
        let start = cbor.out.text.len();
        match (head, cbor.head()?) {
            (Head::Tag(sign @ (BIGNUM | NEGATIVE_BIGNUM)), Head::Bytes(length)) => {
                let bytes = cbor.string(length)?;
                if bytes.len() > BIGNUM_BYTES {
                    return Err(Flaw::new(at, "an integer has more than 1,024 bytes"));
                }
                let size = BigInt::from_bytes_be(Sign::Plus, &bytes);
                let number: BigInt = if sign == BIGNUM { size } else { -1 - size };
                cbor.out.raw(&number.to_string());
                Ok(())
            }
            (Head::Tag(EPOCH), content) => {
                // The shortest spelling of a 32-bit epoch can be a minute off.
                let exact =
                    if let Head::Single(x) = content { Head::Double(x.into()) } else { content };
                cbor.after(exact, depth)?;
                let seconds = str::from_utf8(&cbor.out.text[start..]).ok().and_then(Decimal::parse);
                let Some((nanos, _)) = seconds.and_then(|it| it.floor_scaled(9)) else {
                    return Ok(());
                };
                cbor.out.text.truncate(start);
                cbor.out.time(nanos, at)
            }
            (Head::Tag(kind @ (DECIMAL_FRACTION | BIGFLOAT)), content) => {
                cbor.after(content, depth)?;
                let pair = cbor.out.text.split_off(start);
                let number = scaled(&pair, kind).ok_or_else(|| {
                    Flaw::new(at, "a fraction is not a small exponent and an integer")
                })?;
                cbor.out.raw(&number.to_plain_string());
                Ok(())
            }
            (_, content) => cbor.after(content, depth),
        }
    }
}

/// The number that `[exponent,mantissa]` stands for.
fn scaled(pair: &[u8], kind: u64) -> Option<BigDecimal> {
    let pair = str::from_utf8(pair).ok()?.strip_prefix('[')?.strip_suffix(']')?;
    let (exponent, mantissa) = pair.split_once(',').filter(|_| pair.len() < 3 * BIGNUM_BYTES)?;
    let exponent = exponent.parse::<i64>().ok().filter(|it| it.unsigned_abs() <= EXPONENT)?;
    let mantissa: BigInt = mantissa.parse().ok()?;
    let power = |base: u8| BigInt::from(base).pow(exponent.unsigned_abs() as u32);
    Some(match (kind, exponent) {
        (DECIMAL_FRACTION, 0..) => (mantissa * power(10)).into(),
        (DECIMAL_FRACTION, _) => BigDecimal::new(mantissa, -exponent),
        (_, 0..) => (mantissa * power(2)).into(),
        _ => BigDecimal::new(mantissa * power(5), -exponent),
    })
}
