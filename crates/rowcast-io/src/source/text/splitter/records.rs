//! Frames of a format that is not JSON, which its cutter finds.

use std::io::ErrorKind;

use rowcast::decode::{Cut, Cutter, Extent, Label};
use rowcast::{Plan, Reject};

use super::{CUT_OFF, Splitter, line_end};
use crate::model::{Error, Frame, FrameKind, KEPT_BYTES, Result};
use crate::source::text::window::Window;

/// No decision about a text waits for more of it than this.
const PLENTY_BYTES: usize = 8 << 20;
const LINE_GOES_ON: &str = "the file ended in this line when it was last loaded, so its start is stored \
                            as a whole row, and this is the rest";

#[inline]
fn extent(window: &Window) -> Extent {
    match window.is_at_end {
        true if window.error.is_none() => Extent::All,
        true => Extent::Plenty,
        false if window.rest().len() >= PLENTY_BYTES => Extent::Plenty,
        false if window.is_file => Extent::Start,
        false => Extent::Pause,
    }
}

fn refusal(name: &str, reject: &Reject) -> Error {
    Error::new(format!("{name}: {}", reject.message()), reject.help())
}

/// Reads as much of an input as it takes to know its format.
pub(super) fn cutter(
    window: &mut Window,
    plan: &Plan,
    label: &Label,
    topic: Option<&str>,
    name: &str,
) -> Result<Cutter> {
    loop {
        let failure = window.error.take_if(|error| error.kind() != ErrorKind::UnexpectedEof);
        let opened = Cutter::open(plan, label, topic, window.rest(), extent(window));
        match (opened, failure) {
            (Ok(Some(cutter)), failure) => {
                window.error = window.error.take().or(failure);
                return Ok(cutter);
            }
            (_, Some(error)) => return Err(Error::io("read", name, error)),
            (Err(reject), None) => return Err(refusal(name, &reject)),
            (Ok(None), None) if window.is_at_end => {
                return Err(Error::new(
                    format!("{name}: {CUT_OFF}"),
                    "wait until it is written whole",
                ));
            }
            (Ok(None), None) => window.fill(),
        }
    }
}

impl Splitter {
    /// The next frame, if what is read shows where it ends.
    #[inline]
    pub(super) fn record(&mut self) -> Result<Option<Frame>> {
        loop {
            let extent = extent(&self.window);
            let rest = self.window.rest();
            let Some(cutter) = self.cutter.as_mut().filter(|_| !self.has_unfinished) else {
                return Ok(None);
            };
            if self.place.is_in_record && !rest.is_empty() {
                let end = line_end(rest).or((extent == Extent::All).then_some(rest.len()));
                let Some(length) = end else { return Ok(None) };
                self.place.is_in_record = false;
                if length > 0 {
                    return Ok(Some(
                        self.cut_record(length, FrameKind::Fault(LINE_GOES_ON.into())),
                    ));
                }
            }
            let cut = cutter.next(rest, self.window.position(), extent);
            let cause = match cut.map_err(|reject| refusal(&self.name, &reject))? {
                Cut::Pass(length) => {
                    self.pass(length);
                    continue;
                }
                Cut::Record(length) => return Ok(Some(self.cut_record(length, FrameKind::Value))),
                Cut::Unfinished(cause) => cause.to_owned(),
                Cut::Broken(cause) => {
                    self.dropped = None;
                    cause
                }
                Cut::More
                    if self
                        .window
                        .error
                        .as_ref()
                        .is_some_and(|it| it.kind() == ErrorKind::UnexpectedEof) =>
                {
                    CUT_OFF.to_owned()
                }
                Cut::More => return Ok(None),
            };
            let format = self.label().format;
            let fault =
                format!("cannot read {format} from byte {} on: {cause}", self.window.position());
            let frame = self.cut_record(self.window.rest().len(), FrameKind::Fault(fault.into()));
            return Ok(Some(Frame { is_unfinished: true, ..frame }));
        }
    }

    /// Takes a line that needs no look, after the end of the one before.
    #[inline(always)]
    pub(super) fn plain_record(&mut self, frames: &mut Vec<Frame>) -> Option<()> {
        let length =
            self.cutter.as_ref()?.plain_line(self.window.rest(), self.window.position())?;
        if length > self.max_bytes || self.place.follows_cr {
            return None;
        }
        let start = self.window.cursor + 1;
        self.window.cursor = start + length;
        self.place.lines += 1;
        self.place.is_in_record = false;
        frames.push(Frame {
            range: start..start + length,
            line: self.place.lines + 1,
            ..Frame::whole(0)
        });
        Some(())
    }

    #[inline(always)]
    fn pass(&mut self, length: usize) {
        match self.window.rest()[..length] {
            _ if !self.cutter.as_ref().is_some_and(Cutter::has_lines) => {
                self.window.cursor += length
            }
            [b'\n'] if !self.place.follows_cr => {
                self.window.cursor += 1;
                self.place.lines += 1;
                self.place.column = 0;
            }
            _ => self.consume(length),
        }
    }

    #[inline(always)]
    fn cut_record(&mut self, length: usize, kind: FrameKind) -> Frame {
        let start = self.window.cursor;
        let rest = self.window.rest();
        let (kind, lines) = match self.dropped.take() {
            Some((prefix, place)) => (FrameKind::TooLarge(prefix), place.lines),
            None if length > self.max_bytes => {
                (FrameKind::TooLarge(rest[..length.min(KEPT_BYTES)].into()), self.place.lines)
            }
            None => (kind, self.place.lines),
        };
        let mut line = 0;
        if let Some(cutter) = &self.cutter {
            self.place.is_in_record =
                length == rest.len() && self.window.is_at_end && !cutter.is_delimited();
            self.place.decimal = cutter.decimal();
            line = if cutter.has_lines() { lines + 1 } else { 0 };
        }
        self.pass(length);
        Frame { range: start..start + length, line, column: 0, kind, is_unfinished: false }
    }

    pub(super) fn drop_record_if_too_large(&mut self) {
        let rest = self.window.rest();
        // The slack leaves room for looking ahead, however low the limit is.
        let is_too_large = rest.len() > self.max_bytes.max(PLENTY_BYTES) || self.dropped.is_some();
        if let Some(cutter) = self.cutter.as_mut().filter(|_| is_too_large) {
            self.dropped.get_or_insert_with(|| (rest[..KEPT_BYTES].into(), self.place));
            let length = cutter.drop_start(rest.len());
            self.place.is_in_record = false;
            self.pass(length);
        }
    }
}
