//! The short way for the usual records of a file, with all that they have in common settled once.
//!
//! Whatever it does not take goes the whole way through the decoder, which gives the same.

use std::ops::Range;

use super::cbor::Cbor;
use super::msgpack::Msgpack;
use super::{Decoder, Format, Label, Labelled, Precision, influx, packed};
use crate::Context;
use crate::mapper::{Input, Provenance};

#[derive(Clone, Copy)]
enum Way<'b> {
    Rows(&'b str),
    Lines(Option<Precision>),
    Cbor,
    Msgpack,
}

pub(crate) struct Batch<'b> {
    way: Way<'b>,
    bytes: &'b [u8],
    label: &'b Label,
    pub context: Context<'b>,
}

impl<'b> Batch<'b> {
    /// `None` if each record must go the whole way.
    pub fn new(decoder: &mut Decoder, text: Labelled<'b>, context: &Context<'b>) -> Option<Self> {
        let Labelled { bytes, label, .. } = text;
        let program = &*decoder.payloads.program;
        let formats = &mut decoder.payloads.formats;
        let mut takers =
            program.entries.iter().filter(|entry| program.takes(entry, context.topic)).peekable();
        takers.peek().filter(|_| label.is_record)?;
        let mut provenance = Provenance { format: label.format, ..Provenance::default() };
        let way = match (label.format, &label.csv) {
            (Format::Csv, Some(dialect)) if bytes.len() <= crate::limits::LARGE_BYTES => {
                let rows = simdutf8::basic::from_utf8(bytes).ok()?;
                let trusts_points = dialect.trusts_points(program.has_decimal_comma);
                provenance.decimal = Some(dialect.mark());
                formats
                    .header
                    .begin(rows, dialect, trusts_points, &mut formats.rows)
                    .then_some(Way::Rows(rows))?
            }
            (Format::Influx, _) => {
                let stated = takers
                    .find_map(|entry| program.policies[entry.policy as usize].payload.decoding);
                let precision =
                    label.precision.or_else(|| program.decodings[stated? as usize].precision);
                provenance.has_nanoseconds = precision.is_some();
                Way::Lines(precision)
            }
            (Format::Cbor, _) => Way::Cbor,
            (Format::Msgpack, _) => Way::Msgpack,
            _ => return None,
        };
        Some(Self { way, bytes, label, context: Context { provenance, ..*context } })
    }

    /// What the mapper takes for the record in a range of the text.
    #[inline(always)]
    pub fn input<'d>(&'d self, decoder: &'d mut Decoder, range: Range<usize>) -> Option<Input<'d>> {
        let formats = &mut decoder.payloads.formats;
        let record = &self.bytes[range.clone()];
        let out = &mut formats.out;
        out.text.clear();
        let is_written = match self.way {
            Way::Rows(text) => {
                let has_number = formats.rows.read(range.clone())?;
                let is_data =
                    formats.header.is_data(text.get(range)?, has_number, self.label.csv.as_ref()?);
                return is_data.then_some(Input::Row(&formats.rows, record));
            }
            Way::Lines(precision) => {
                !influx::is_passed_over(record) && influx::write(record, precision, out).is_ok()
            }
            Way::Cbor => {
                packed::transcode::<Cbor>(record, out).is_ok_and(|length| length == record.len())
            }
            Way::Msgpack => {
                packed::transcode::<Msgpack>(record, out).is_ok_and(|length| length == record.len())
            }
        };
        is_written.then(|| Input::Json(out.text[..].into()))
    }
}
