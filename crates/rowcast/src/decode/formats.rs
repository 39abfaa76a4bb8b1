//! From a payload in one format to its documents.

use std::borrow::Cow;
use std::sync::Arc;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::cbor::Cbor;
use super::msgpack::Msgpack;
use super::packed::{self, Syntax};
use super::sparkplug::{self, Births};
use super::writer::{Flaw, Place, Result, Writer, utf8};
use super::{Extent, Format, Label, Labelled, csv, detect, influx, lines, senml};
use crate::exec::Reader;
use crate::json::RowTape;
use crate::mapper::Provenance;
use crate::plan::{Decoding, Needs};
use crate::{Code, Context, Reject, limits};

/// One document of a payload, or a part of it that gives none.
pub(super) struct Piece<'a> {
    pub document: std::result::Result<&'a [u8], Reject>,
    pub provenance: Provenance,
    /// What gives it again, with the label of that.
    pub source: &'a [u8],
    pub label: &'a Label,
    pub is_only: bool,
}

/// It tells whether there is room for more.
pub(super) type Each<'e> = &'e mut dyn FnMut(Piece<'_>) -> bool;

/// A payload, and all that says how to read it.
pub(super) struct Job<'j> {
    pub payload: Labelled<'j>,
    pub format: Format,
    pub decoding: &'j Decoding,
    pub needs: &'j dyn Fn() -> Cow<'j, Needs>,
    /// A policy may read a point as what groups digits.
    pub has_decimal_comma: bool,
    pub context: &'j Context<'j>,
}

/// The buffers and the memory of all formats.
#[derive(Default)]
pub(super) struct Formats {
    pub out: Writer,
    pub births: Births,
    pub header: csv::Header,
    pub rows: RowTape,
    reader: Reader,
}

/// Gives out the pieces of one payload.
struct Pieces<'p> {
    each: Each<'p>,
    label: Cow<'p, Label>,
    provenance: Provenance,
    count: usize,
    has_room: bool,
}

impl Pieces<'_> {
    #[inline(always)]
    fn give(&mut self, made: Result<&[u8]>, source: &[u8], place: Place, is_last: bool) {
        let document = made.map_err(|flaw| flaw.reject(self.provenance.format, place));
        let is_only = is_last && self.count == 0;
        self.count += 1;
        let piece =
            Piece { document, provenance: self.provenance, source, label: &self.label, is_only };
        self.has_room = (self.each)(piece) && self.count < limits::ROWS;
    }

    /// Keeps the rest of a payload whose rows so far have taken all that one message may.
    #[cold]
    fn overflow(&mut self, rest: &[u8], place: Place) {
        let flaw = Flaw::new(0, "the rows before this take all the memory that one message may")
            .with(
                Code::TooLarge,
                "`rowcast rejects replay` stores the rest; send less in one message",
            );
        self.give(Err(flaw), rest, place, true);
    }
}

pub(super) fn as_utf8<'t>(
    bytes: &'t [u8],
    stated: Option<&'static Encoding>,
) -> Result<Cow<'t, [u8]>> {
    // A body that came with its charset is UTF-8 by now.
    let is_needed = |named: &&Encoding| {
        [UTF_16LE, UTF_16BE].contains(named) && bytes.contains(&0) || utf8(bytes).is_err()
    };
    let Some((encoding, bom)) =
        Encoding::for_bom(bytes).or(stated.filter(is_needed).map(|it| (it, 0)))
    else {
        return Ok(bytes.into());
    };
    match encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom..]) {
        Some(Cow::Owned(text)) => Ok(text.into_bytes().into()),
        None if encoding != encoding_rs::UTF_8 => {
            Err(Flaw::new(0, format!("it is not {}", encoding.name())))
        }
        _ => Ok(bytes[bom..].into()),
    }
}

impl Formats {
    pub fn shrink(&mut self) {
        self.out.shrink();
        self.rows.shrink();
        self.reader.shrink();
    }

    /// Gives how many pieces there were.
    #[inline]
    pub fn decode(&mut self, job: &Job<'_>, each: Each<'_>) -> usize {
        let Labelled { bytes, label, offset } = job.payload;
        let precision = label.precision.or(job.decoding.precision);
        let has_nanoseconds = job.format == Format::Influx && precision.is_some();
        let own_label = || Label { precision: label.precision, ..job.format.into() };
        let mut pieces = Pieces {
            each,
            label: if label.is_record { Cow::Borrowed(label) } else { Cow::Owned(own_label()) },
            provenance: Provenance { format: job.format, decimal: None, has_nanoseconds },
            count: 0,
            has_room: true,
        };
        self.out.text.clear();
        let out = &mut self.out;
        let whole = match job.format {
            Format::Csv => self.csv(job, &mut pieces),
            Format::Influx => self.lines(
                job,
                &mut pieces,
                |text| influx::record_end(text, true),
                |line, out| match influx::is_passed_over(line) {
                    true => Ok(false),
                    false => influx::write(line, precision, out).map(|()| true),
                },
            ),
            Format::Text => self.lines(
                job,
                &mut pieces,
                |text| lines::line_end(text, 0, true),
                |line, out| {
                    let line = lines::without_bom(line);
                    out.string(utf8(line)?.trim_end_matches('\0'), 0)
                        .map(|()| !lines::is_blank(line))
                },
            ),
            Format::Cbor => self.packed::<Cbor>(job, &mut pieces),
            Format::Msgpack => self.packed::<Msgpack>(job, &mut pieces),
            Format::Senml => self.senml(job, &mut pieces),
            Format::Sparkplug => self.sparkplug(job, &mut pieces),
            Format::Protobuf => protobuf(bytes, job.decoding, out)
                .map(|()| pieces.give(Ok(&out.text), bytes, Place::Known, true)),
            _ => hex(bytes, out).map(|()| pieces.give(Ok(&out.text), bytes, Place::Known, true)),
        };
        if let Err(flaw) = whole {
            let is_placed = matches!(
                job.format,
                Format::Sparkplug | Format::Protobuf | Format::Cbor | Format::Msgpack
            );
            pieces.give(
                Err(flaw),
                bytes,
                if is_placed { Place::Offset(offset) } else { Place::Known },
                true,
            );
        }
        pieces.count
    }

    fn lines(
        &mut self,
        job: &Job<'_>,
        pieces: &mut Pieces<'_>,
        end_of: impl Fn(&[u8]) -> Option<usize>,
        write: impl FnMut(&[u8], &mut Writer) -> Result<bool>,
    ) -> Result {
        let text = match job.payload.label.is_record {
            true => job.payload.bytes.into(),
            false => as_utf8(job.payload.bytes, None)?,
        };
        records(&text, 0, &mut self.out, pieces, end_of, write);
        Ok(())
    }

    #[inline]
    fn csv(&mut self, job: &Job<'_>, pieces: &mut Pieces<'_>) -> Result {
        let Labelled { bytes, label, .. } = job.payload;
        let options = &job.decoding.csv;
        let found;
        let (text, start, dialect) = match &label.csv {
            Some(dialect) if label.is_record => (Cow::Borrowed(bytes), 0, dialect),
            known => {
                pieces.label.to_mut().csv.clone_from(known);
                let text = as_utf8(bytes, options.encoding)?;
                let needs = (job.needs)();
                let layout = match known {
                    Some(known) => csv::Layout::of_kept(&text, known, options, &needs)?,
                    None => csv::Layout::find(&text, options, &needs, Extent::All)?,
                };
                let Some(mut layout) = layout else { return Ok(()) };
                layout.decide_late(&text, &needs)?;
                found = Arc::new(layout.dialect);
                pieces.label.to_mut().csv = Some(Arc::clone(&found));
                (text, layout.start, &found)
            }
        };
        let trusts_points = dialect.trusts_points(job.has_decimal_comma);
        pieces.provenance.decimal = Some(dialect.mark());
        let end_of = |text: &[u8]| csv::row_end(text, dialect.separator(), true);
        let write =
            |row: &[u8], out: &mut Writer| self.header.write(row, dialect, trusts_points, out);
        records(&text, start, &mut self.out, pieces, end_of, write);
        Ok(())
    }

    /// Several values are a sequence only if they are lists or maps, since any text would pass for one of scalars.
    fn packed<S: Syntax>(&mut self, job: &Job<'_>, pieces: &mut Pieces<'_>) -> Result {
        let Labelled { bytes, offset, .. } = job.payload;
        let mut rest = bytes;
        while !rest.is_empty() {
            let place = Place::Offset(offset + (bytes.len() - rest.len()) as u64);
            if !pieces.has_room {
                pieces.overflow(rest, place);
                break;
            }
            self.out.text.clear();
            let read = packed::transcode::<S>(rest, &mut self.out).and_then(|length| {
                match length == bytes.len() || packed::starts_container::<S>(rest) {
                    true => Ok(length),
                    false if detect::opens_json(rest) => Err(Flaw::new(0, "it looks like JSON")),
                    false => Err(Flaw::new(0, "it has several values, and this is no map or list")),
                }
            });
            let skipped = || {
                packed::Skipper::default()
                    .advance::<S>(rest)
                    .ok()
                    .filter(|_| packed::starts_container::<S>(rest))
            };
            let length = read.as_ref().ok().copied().or_else(skipped).unwrap_or(rest.len());
            let (value, later) = rest.split_at(length);
            pieces.give(read.map(|_| &self.out.text[..]), value, place, later.is_empty());
            rest = later;
        }
        Ok(())
    }

    fn senml(&mut self, job: &Job<'_>, pieces: &mut Pieces<'_>) -> Result {
        let bytes = job.payload.bytes;
        let is_cbor =
            !detect::opens_json(bytes) && bytes.first().is_some_and(|&first| first >= 0x80);
        let mut json = Writer { text: Vec::new(), ..self.out };
        if is_cbor
            && let length = packed::transcode::<Cbor>(bytes, &mut json)?
            && length < bytes.len()
        {
            return Err(Flaw::new(length, "more follows its pack"));
        }
        let read = self.reader.read(if is_cbor { &json.text } else { bytes });
        let (pack, arena) =
            read.map_err(|reject| match reject.code() == Code::InvalidJson.as_str() {
                true => Flaw::new(0, reject.message().to_owned()),
                false => Flaw::new(0, reject.message().to_owned())
                    .with(reject.0.code, "send smaller packs"),
            })?;
        let mut opened = senml::Pack::open(pack, is_cbor, arena)?;
        // Base fields are repeated in each record, so the rest of a pack cannot be kept apart.
        let count = senml::records(pack).count();
        if count.saturating_mul(opened.base_bytes + senml::RECORD_BYTES) > self.out.limit {
            return Err(Flaw::too_large(0, self.out.limit));
        }
        pieces.label = Cow::Owned(Format::Senml.into());
        for (record, number) in senml::records(pack).zip(1..) {
            match opened.write(record, job.context.received, &mut self.out) {
                Ok(false) => {}
                Ok(true) => {
                    pieces.give(Ok(&self.out.text), &self.out.text, Place::Known, number == count)
                }
                Err(flaw) => pieces.give(
                    Err(flaw),
                    record.compact(arena).as_bytes(),
                    Place::Known,
                    number == count,
                ),
            }
        }
        Ok(())
    }

    fn sparkplug(&mut self, job: &Job<'_>, pieces: &mut Pieces<'_>) -> Result {
        let Labelled { bytes, label, offset } = job.payload;
        let resolved = Cow::Owned(Label { is_record: true, ..Format::Sparkplug.into() });
        if label.is_record && bytes.starts_with(b"{") {
            pieces.give(Ok(bytes), bytes, Place::Known, true);
            return Ok(());
        }
        let written = sparkplug::write(bytes, job.context, &mut self.births, &mut self.out)?;
        let count = written.failures.len();
        pieces.label = resolved;
        if written.has_document {
            pieces.give(Ok(&self.out.text), &self.out.text, Place::Known, count == 0);
        }
        pieces.label = Cow::Owned(Format::Sparkplug.into());
        for ((flaw, alone), number) in written.failures.into_iter().zip(1..) {
            let place = if flaw.code() == Code::UnknownAlias {
                Place::Known
            } else {
                Place::Offset(offset)
            };
            pieces.give(Err(flaw), &alone, place, number == count);
        }
        Ok(())
    }
}

/// Gives out the lines or rows of a text, from a byte on. `write` tells whether one is a document.
#[inline(always)]
fn records(
    text: &[u8],
    mut start: usize,
    out: &mut Writer,
    pieces: &mut Pieces<'_>,
    end_of: impl Fn(&[u8]) -> Option<usize>,
    mut write: impl FnMut(&[u8], &mut Writer) -> Result<bool>,
) {
    let is_record = pieces.label.is_record;
    let mut line = 1 + if is_record { 0 } else { lines::count_lines(&text[..start]) };
    while start < text.len() {
        let rest = &text[start..];
        let place = if is_record { Place::Known } else { Place::Line(line) };
        if !pieces.has_room {
            return pieces.overflow(rest, place);
        }
        let length = if is_record { None } else { end_of(rest) };
        let (record, later) = rest.split_at(length.unwrap_or(rest.len()));
        out.text.clear();
        match write(record, out) {
            Ok(false) => {}
            made => pieces.give(made.map(|_| &out.text[..]), record, place, lines::is_blank(later)),
        }
        start += record.len() + lines::ending(later);
        line += if is_record { 0 } else { 1 + lines::count_lines(record) };
    }
}

fn hex(bytes: &[u8], out: &mut Writer) -> Result {
    out.check(2 * bytes.len(), 0)?;
    out.raw("\"");
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.text.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
    out.raw("\"");
    Ok(())
}

#[cfg_attr(not(feature = "protobuf"), expect(unused_variables))]
fn protobuf(bytes: &[u8], decoding: &Decoding, out: &mut Writer) -> Result {
    #[cfg(feature = "protobuf")]
    if let Some(schema) = &decoding.schema {
        return schema.write(bytes, out);
    }
    Err(no_schema())
}

pub(super) fn no_schema() -> Flaw {
    Flaw::new(0, "it does not describe itself, and no policy names its schema").with_help(
        r#"add "payload": {"format": "protobuf", "proto": "meter.proto", "message": "plant.Meter"} to the policy"#,
    )
}

/// The JSON of bytes that a message holds: their one document, or a list of them.
#[inline(never)]
pub(crate) fn embedded<'a>(
    bytes: &[u8],
    decoding: &Decoding,
    context: &Context<'_>,
    arena: &'a Bump,
) -> std::result::Result<&'a [u8], Reject> {
    let needs = Needs { takes_any: true, types_any: true, ..Needs::default() };
    let job = Job {
        payload: Labelled { bytes, label: &Label::default(), offset: 0 },
        format: decoding.format,
        decoding,
        needs: &|| Cow::Borrowed(&needs),
        has_decimal_comma: false,
        context,
    };
    let mut list = ArenaVec::new_in(arena);
    let mut failure = None;
    let count = Formats::default().decode(&job, &mut |piece| {
        match piece.document {
            Ok(text) => {
                list.push(if list.is_empty() { b'[' } else { b',' });
                list.extend_from_slice(&super::decoder::typed(text, piece.provenance));
            }
            Err(reject) => _ = failure.get_or_insert(reject),
        }
        list.len() < limits::USUAL_MESSAGE_BYTES
    });
    match (failure, count) {
        (Some(reject), _) => Err(reject),
        (None, 0) => Ok(b"[]"),
        (None, 1) if decoding.format != Format::Senml => Ok(&list.into_bump_slice()[1..]),
        _ => {
            list.push(b']');
            Ok(list.into_bump_slice())
        }
    }
}
