//! Finds the records of a file that is not JSON, as its bytes come.

use std::sync::Arc;

use super::cbor::Cbor;
use super::choice::{self, Choice, Sample};
use super::msgpack::Msgpack;
use super::packed::{Skipper, Stop};
use super::wire::Message;
use super::writer::{Flaw, Place, Writer};
use super::{DecimalMark, Format, Label, csv, detect, formats, influx, lines};
use crate::plan::{Decoding, Program};
use crate::text::shorten;
use crate::{Code, Plan, Reject};

/// How much of an input is at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// It ends here.
    All,
    /// More can be had at once.
    Start,
    /// More may take long, as from a pipe.
    Pause,
    /// There is more, but no decision may wait for it.
    Plenty,
}

/// What comes next in an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cut {
    /// So many bytes are no record.
    Pass(usize),
    /// A record of this length.
    Record(usize),
    /// All that is left is no record, for this reason. More input may make it one.
    Unfinished(&'static str),
    /// All that is left cannot be cut, for this reason.
    Broken(String),
    /// It cannot be told yet.
    More,
}

#[derive(Debug)]
enum Framing {
    /// The source cuts JSON values itself.
    Json,
    Csv {
        start: u64,
        undecided: Option<csv::Marks>,
    },
    Influx,
    Lines,
    Cbor,
    Msgpack,
    /// Each message has its length in front.
    Delimited,
    /// The input is one payload.
    Whole,
    /// Nothing shows where the next value starts.
    Lost(String),
}

/// Cuts one input into records, which a [`Session`](crate::Session) takes with the cutter's label.
#[derive(Debug)]
pub struct Cutter {
    label: Label,
    framing: Framing,
    skipper: Skipper,
    /// The start of the current record has been dropped.
    is_oversize: bool,
}

#[cold]
fn disagreement(program: &Program, choices: [(u32, Choice); 2]) -> Reject {
    let [first, second] = choices.map(|(policy, choice)| {
        let format = if let Choice::Decode(format, _) = choice { format } else { Format::Json };
        (shorten(&program.policies[policy as usize].id), format)
    });
    let other = if first.1 == second.1 {
        "with other options".to_owned()
    } else {
        format!("as {}", second.1)
    };
    let message =
        format!("the policy `{}` reads it as {}, and `{}` {other}", first.0, first.1, second.0);
    let help = "give the policies of one file the same \"payload\", or load it once for each";
    Reject::new(Code::InvalidPayload, message, help)
}

impl Cutter {
    /// For an input that starts with `head`: as it is if it [`is_binary`](super::is_binary), and
    /// otherwise in UTF-8. `None` asks for more of it.
    ///
    /// # Errors
    /// If the policies disagree on its format, or it cannot be read in that.
    pub fn open(
        plan: &Plan,
        label: &Label,
        topic: Option<&str>,
        head: &[u8],
        extent: Extent,
    ) -> Result<Option<Self>, Reject> {
        let program = &*plan.program;
        let readers = choice::readers(program, topic);
        let new = |label, framing| Self {
            label,
            framing,
            skipper: Skipper::default(),
            is_oversize: false,
        };
        if label.format == Format::Recording {
            return Ok(Some(new(label.clone(), Framing::Json)));
        } else if !label.detects
            && readers.clone().all(|it| choice::expected(program, it, label) == Format::Json)
        {
            return Ok(Some(new(Label::JSON_RECORD, Framing::Json)));
        }
        let is_all = extent == Extent::All;
        let is_binary = choice::is_binary(plan, label, topic, head);
        let has_start = match extent {
            Extent::All | Extent::Plenty => true,
            _ if label.detects => head.len() >= 64 << 10,
            _ => {
                !head.is_empty() && (is_binary || detect::opens_json(head))
                    || detect::first_line(head, false).is_some()
            }
        };
        if !has_start {
            return Ok(None);
        }
        let sample = Sample { bytes: head, label, topic, is_all, is_file: true };
        let mut choices =
            readers.clone().map(|entry| (entry.policy, sample.choice(program, entry)));
        let first = choices.next().unwrap_or((0, Choice::Json));
        if let Some(other) = choices.find(|other| other.1 != first.1) {
            return Err(disagreement(program, [first, other]));
        }
        let Choice::Decode(format, options) = first.1 else {
            return Ok(Some(new(Label::JSON_RECORD, Framing::Json)));
        };
        let refusal = |flaw: Flaw| flaw.reject(format, Place::Known);
        let none = Decoding::default();
        let options = options.map_or(&none, |place| &program.decodings[place as usize]);
        let mut label = Label { is_record: true, precision: label.precision, ..format.into() };
        let framing = match format {
            Format::Csv | Format::Cbor | Format::Msgpack
                if detect::starts_with_json(head, is_all) && head.contains(&b'{') =>
            {
                let help = "remove \"payload\" from the policy, or give it a file in that format";
                return Err(refusal(Flaw::new(0, "it is JSON").with_help(help)));
            }
            Format::Csv => {
                let needs = choice::needs_of(program, readers);
                let found =
                    csv::Layout::find(head, &options.csv, &needs, extent).map_err(refusal)?;
                let Some(csv::Layout { dialect, start }) = found else { return Ok(None) };
                let undecided =
                    dialect.decimal.is_none().then(|| csv::Marks::new(&dialect, &needs));
                label.csv = Some(Arc::new(dialect));
                Framing::Csv { start: start as u64, undecided: undecided.flatten() }
            }
            Format::Protobuf if options.format != format => {
                return Err(refusal(formats::no_schema()));
            }
            Format::Protobuf => Framing::Delimited,
            Format::Influx => Framing::Influx,
            Format::Text => Framing::Lines,
            Format::Senml if !is_binary => Framing::Json,
            Format::Cbor | Format::Senml => Framing::Cbor,
            Format::Msgpack => Framing::Msgpack,
            _ => Framing::Whole,
        };
        Ok(Some(new(label, framing)))
    }

    /// That of the records so far.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// Whether the input is JSON values, which it leaves to its caller.
    pub fn is_json(&self) -> bool {
        matches!(self.framing, Framing::Json)
    }

    /// Whether its records end with their lines.
    pub fn has_lines(&self) -> bool {
        matches!(self.framing, Framing::Csv { .. } | Framing::Influx | Framing::Lines)
    }

    /// Whether its records say where they end, so that one at the end of the input is surely whole.
    pub fn is_delimited(&self) -> bool {
        matches!(self.framing, Framing::Cbor | Framing::Msgpack | Framing::Delimited)
    }

    /// The bytes of titles and header, which other files may start with too.
    pub fn preamble(&self) -> u64 {
        if let Framing::Csv { start, .. } = self.framing { start } else { 0 }
    }

    /// The decimal mark of a CSV, once a number has shown it.
    pub fn decimal(&self) -> Option<DecimalMark> {
        self.label.csv.as_ref()?.decimal
    }

    /// Goes on with the mark that an earlier reading of the input has found, unless its start shows one.
    pub fn resume(&mut self, decimal: Option<DecimalMark>) {
        if let (Framing::Csv { undecided, .. }, Some(dialect)) =
            (&mut self.framing, &mut self.label.csv)
            && decimal.is_some()
            && undecided.take().is_some()
        {
            Arc::make_mut(dialect).decimal = decimal;
        }
    }

    /// Gives up on a record that is too large to hold, of which it has been shown so many bytes. Gives
    /// how many of those to drop. The next record is then the rest of it.
    pub fn drop_start(&mut self, shown: usize) -> usize {
        self.is_oversize = true;
        match self.framing {
            Framing::Cbor | Framing::Msgpack | Framing::Delimited => {
                let dropped = self.skipper.read.min(shown);
                self.skipper.read -= dropped;
                dropped
            }
            _ => shown,
        }
    }

    /// The length of the line after the line feed that some bytes start with, if that is a record which
    /// needs no further look. It spares most lines [`next`](Self::next).
    #[inline(always)]
    pub fn plain_line(&self, rest: &[u8], offset: u64) -> Option<usize> {
        let is_settled = match self.framing {
            Framing::Csv { start, undecided: None } => offset >= start,
            Framing::Influx | Framing::Lines => true,
            _ => false,
        };
        let [b'\n', line @ ..] = rest else { return None };
        if !is_settled || self.is_oversize || !line.first()?.is_ascii_alphanumeric() {
            return None;
        }
        let end = crate::json::plain_run_end(line, 0);
        let end = if line.get(end) == Some(&b'\t') {
            memchr::memchr3(b'\n', b'\r', b'"', line)?
        } else {
            end
        };
        (*line.get(end)? == b'\n').then_some(end)
    }

    /// What the bytes at hand start with. They stand at `offset` in the input, after all that it has cut.
    ///
    /// # Errors
    /// If the first decimal mark of a CSV cannot be told.
    #[inline]
    pub fn next(&mut self, rest: &[u8], offset: u64, extent: Extent) -> Result<Cut, Reject> {
        let is_all = extent == Extent::All;
        let cut = match &self.framing {
            _ if rest.is_empty() && !self.is_oversize && !self.skipper.has_begun() => Cut::More,
            Framing::Csv { start, .. } if offset < *start => {
                Cut::Pass(rest.len().min((start - offset) as usize))
            }
            Framing::Csv { .. } | Framing::Influx | Framing::Lines => self.line(rest, extent)?,
            Framing::Delimited if !self.skipper.has_begun() => {
                let mut prefix = Message::new(rest);
                match prefix.varint() {
                    Ok(length) => {
                        self.skipper = Skipper::over(length.try_into().unwrap_or(usize::MAX));
                        Cut::Pass(prefix.at)
                    }
                    Err(_) => self.stopped(
                        if rest.len() < 10 { Stop::Cut } else { Stop::Malformed },
                        offset,
                        is_all,
                    ),
                }
            }
            Framing::Cbor | Framing::Msgpack | Framing::Delimited => {
                let end = match self.framing {
                    Framing::Msgpack => self.skipper.advance::<Msgpack>(rest),
                    _ => self.skipper.advance::<Cbor>(rest),
                };
                end.map_or_else(|stop| self.stopped(stop, offset, is_all), Cut::Record)
            }
            Framing::Lost(cause) if is_all => Cut::Broken(cause.clone()),
            Framing::Whole if is_all => Cut::Record(rest.len()),
            Framing::Json | Framing::Whole | Framing::Lost(_) => Cut::More,
        };
        self.is_oversize &= cut == Cut::More;
        Ok(cut)
    }

    #[cold]
    fn stopped(&mut self, stop: Stop, offset: u64, is_all: bool) -> Cut {
        if matches!(stop, Stop::Cut) && !is_all {
            return Cut::More;
        }
        let at = offset.saturating_add(std::mem::take(&mut self.skipper).read as u64);
        let Stop::Malformed = stop else {
            return Cut::Unfinished("it ends in the middle of a value");
        };
        let cause =
            format!("no value starts at byte {at}, and nothing shows where the next one does");
        self.framing = Framing::Lost(cause.clone());
        if is_all { Cut::Broken(cause) } else { Cut::More }
    }

    #[inline(always)]
    fn line(&mut self, rest: &[u8], extent: Extent) -> Result<Cut, Reject> {
        let is_all = extent == Extent::All;
        let separator = self.label.csv.as_ref().map_or(b',', |dialect| dialect.separator());
        let end = match self.framing {
            _ if self.is_oversize => {
                return Ok(lines::line_end(rest, 0, is_all).map_or(Cut::More, Cut::Record));
            }
            _ if lines::ending(rest) > 0 => return Ok(Cut::Pass(1)),
            Framing::Csv { .. } => csv::row_end(rest, separator, is_all),
            Framing::Influx => influx::record_end(rest, is_all),
            _ => lines::line_end(rest, 0, is_all),
        };
        let Some(length) = end else { return Ok(Cut::More) };
        let line = &rest[..length];
        let is_last = length == rest.len();
        Ok(match &self.framing {
            Framing::Csv { .. } if csv::is_empty(line, separator) => Cut::Pass(length),
            Framing::Csv { .. } if is_last && csv::is_cut(line, separator) => {
                Cut::Unfinished("it ends inside quotes")
            }
            Framing::Csv { undecided: Some(marks), .. } if marks.has_mark(line) => {
                let found = marks
                    .decide_from(rest, length, extent)
                    .map_err(|flaw| flaw.reject(Format::Csv, Place::Known))?;
                self.resume(found);
                if found.is_some() { Cut::Record(length) } else { Cut::More }
            }
            Framing::Influx if influx::is_passed_over(line) => Cut::Pass(length),
            Framing::Influx
                if is_last && influx::write(line, None, &mut Writer::default()).is_err() =>
            {
                Cut::Unfinished("its last line has no end, and is no whole line of the protocol")
            }
            Framing::Lines if lines::is_blank(line) => Cut::Pass(length),
            _ => Cut::Record(length),
        })
    }
}
