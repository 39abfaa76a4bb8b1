//! CBOR, by RFC 8949.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::{BigInt, Sign};
use ciborium_ll::{Decoder, Error, Header, simple, tag};

use super::packed::{Head, Stop, Syntax, Transcoder};
use super::writer::{Flaw, Result};
use crate::value::Decimal;

const EPOCH: u64 = 1;
const DECIMAL_FRACTION: u64 = 4;
const BIGFLOAT: u64 = 5;
/// Beyond these, the digits of a number would take long to find.
const BIGNUM_BYTES: usize = 1024;
const EXPONENT: u64 = 1100;

pub(super) struct Cbor;

impl Syntax for Cbor {
    #[inline(always)]
    fn head(bytes: &[u8]) -> std::result::Result<(Head, usize), Stop> {
        let mut decoder = Decoder::from(Rest(bytes));
        let header = decoder.pull().map_err(|error| match error {
            Error::Io(()) => Stop::Cut,
            Error::Syntax(_) => Stop::Malformed,
        })?;
        let length = decoder.offset();
        let head = match header {
            Header::Positive(number) => Head::Unsigned(number),
            Header::Negative(below) => Head::Negative(below),
            Header::Float(number) if length == 1 + size_of::<f32>() => Head::Single(number as f32),
            Header::Float(number) => Head::Double(number),
            Header::Simple(simple::FALSE) => Head::Bool(false),
            Header::Simple(simple::TRUE) => Head::Bool(true),
            Header::Simple(_) => Head::Null,
            Header::Tag(number) => Head::Tag(number),
            Header::Break => Head::Break,
            Header::Bytes(length) => Head::Bytes(length),
            Header::Text(length) => Head::Text(length),
            Header::Array(length) => Head::List(length),
            Header::Map(length) => Head::Map(length),
        };
        Ok((head, length))
    }

    fn tagged(cbor: &mut Transcoder<'_, Self>, head: Head, depth: usize) -> Result {
        let at = cbor.at;
        let start = cbor.out.text.len();
        match (head, cbor.head()?) {
            (Head::Tag(sign @ (tag::BIGPOS | tag::BIGNEG)), Head::Bytes(length)) => {
                let bytes = cbor.string(length)?;
                if bytes.len() > BIGNUM_BYTES {
                    return Err(Flaw::new(at, "an integer has more than 1,024 bytes"));
                }
                let size = BigInt::from_bytes_be(Sign::Plus, &bytes);
                let number: BigInt = if sign == tag::BIGPOS { size } else { -1 - size };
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

/// A reader whose one failure costs nothing to make.
struct Rest<'b>(&'b [u8]);

impl ciborium_io::Read for Rest<'_> {
    type Error = ();

    #[inline(always)]
    fn read_exact(&mut self, buffer: &mut [u8]) -> std::result::Result<(), ()> {
        buffer.copy_from_slice(self.0.split_off(..buffer.len()).ok_or(())?);
        Ok(())
    }
}
