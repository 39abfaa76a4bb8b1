//! The one place that maps: a chunk's messages go through a session, and their rows to an encoder.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::decode::{
    Format, InputKind, JsonReader, Label, Labelled, Payload, is_json, recording_warning,
    repaired_json,
};
use rowcast::{Code, Plan, Reject, Session, Timestamp, Windows, limits};

use super::mapped::{Made, Mapped};
use super::memory::Reservation;
use super::names::Names;
use super::output::{At, Output};
use super::replay::Attempt;
use super::writer::Writer;
use super::{Options, Policies};
use crate::model::{
    Chunk, Content, Floor, Frame, FrameKind, Message, Receipt, Replayed, Result, Routing, Text,
};
use crate::source::text::Splitter;
use crate::system::locked;

/// The plans that are kept for routing headers.
const ROUTED_PLANS: usize = 64;

pub(super) struct Worker {
    pub session: Session,
    policies: Arc<Policies>,
    routed: HashMap<Routing, std::result::Result<Plan, String>>,
    /// Only to see where frames end.
    reader: JsonReader,
    memory_limit: usize,
    reservation: Option<Reservation>,
    pub output: Output,
}

impl Worker {
    pub fn new(policies: &Arc<Policies>, options: &Options, writer: &mut Writer<'_>) -> Self {
        let mut session = policies.plan.session();
        session.set_max_message_bytes(options.max_message_bytes);
        session.set_max_series(options.max_series);
        session.detach_windows();
        if let Some(format) = options.format {
            session.assume(format);
        }
        Self {
            session,
            memory_limit: limits::memory_for(options.max_message_bytes),
            reservation: None,
            policies: Arc::clone(policies),
            routed: HashMap::default(),
            reader: JsonReader::new(policies.plan.input_kind()),
            output: Output::new(&policies.plan, options, writer),
        }
    }

    /// Goes on for a sink that has been opened again.
    pub fn use_writer(&mut self, writer: &Writer<'_>) {
        self.output.encoder = writer.sink.encoder();
        self.output.names.clone_from(&writer.names);
    }

    /// Whether a message's rows depend on those before it. With `is_json`, there are no Sparkplug births.
    pub fn is_ordered(&self, is_json: bool) -> bool {
        let has_windows = |open: &Windows| self.policies.plan.has_rollups() || !open.is_empty();
        self.output.rollups.open.as_ref().is_some_and(has_windows)
            || if is_json { self.session.is_ordered_on_json() } else { self.session.is_ordered() }
    }

    /// When a window may next be over.
    pub fn next_tick(&self) -> Option<Timestamp> {
        self.session.next_tick().or_else(|| self.output.rollups.open.as_ref()?.next_tick())
    }

    /// Gives its next chunk a place among those of other workers.
    pub fn take_turn(&mut self, chunk: &Chunk) {
        self.reservation = Reservation::for_chunk(chunk);
        self.output.turn = self.output.names.as_ref().map(Names::next_turn);
    }

    pub fn map(&mut self, chunk: Chunk) -> Result<Mapped> {
        let is_mapped =
            self.output.takes_rows || chunk.messages.iter().any(|message| message.reply.is_some());
        let reservation = self
            .reservation
            .take()
            .or_else(|| is_mapped.then(|| Reservation::for_chunk(&chunk))?);
        self.output.coverage.clone_from(&chunk.coverage);
        for (message, index) in chunk.messages.iter().zip(0..) {
            let highest_floor = message.floor.as_deref().map_or(0, Floor::highest);
            let at = At { index, message, highest_floor };
            let plan = self.plan_for(message);
            self.output.log.plans.push(plan.as_ref().unwrap_or(&self.policies.plan).clone());
            let Some(reply) = &message.reply else {
                if self.output.takes_rows {
                    self.message(at, plan);
                }
                continue;
            };
            let before = self.output.counts();
            let rejects = self.output.log.rejects.len();
            self.message(at, plan);
            let is_too_large = self.is_overfull();
            if is_too_large {
                self.output.log.rejects.truncate(rejects);
            }
            let after = self.output.counts();
            *locked(reply) = Receipt {
                messages: after.messages - before.messages,
                rows: after.rows - before.rows,
                skipped: after.skipped - before.skipped,
                is_too_large,
                ..Receipt::default()
            };
        }
        if let Some(message) = chunk.messages.first() {
            self.output.close_partial_windows(At { index: 0, message, highest_floor: 0 });
        }
        let (batch, mut log) = self.output.finish()?;
        log.tally.on_error = self.session.take_on_error_counts();
        let events = self.session.take_node_events();
        log.tally.sequence_gaps = events.gaps;
        log.tally.rebirth_topics = events.rebirth_topics;
        self.session.shrink();
        self.reader.shrink();
        Ok(Mapped { chunk, batch, log, reservation })
    }

    /// Whether a request that is not yet admitted has given more than its destination could hold.
    fn is_overfull(&self) -> bool {
        !self.output.takes_rows && self.output.message_bytes > self.memory_limit
    }

    /// The plan of a message, or why its routing has none.
    fn plan_for(&mut self, message: &Message) -> std::result::Result<Plan, String> {
        if let Content::Replayed(replayed) = &message.content {
            return Ok(replayed.plan.clone());
        } else if message.routing == Routing::default() {
            return Ok(self.policies.plan.clone());
        } else if self.routed.len() > ROUTED_PLANS {
            self.routed.clear();
        }
        let entry = self.routed.entry(message.routing.clone());
        entry.or_insert_with_key(|routing| self.policies.routed(routing)).clone()
    }

    fn message(&mut self, at: At<'_>, plan: std::result::Result<Plan, String>) {
        let message = at.message;
        let whole = Frame::whole(message.bytes.len());
        let label = message.label();
        let has_values = matches!(message.content, Content::Body(_))
            && is_json(&self.policies.plan, &label, message.topic.as_deref(), &message.bytes);
        let label = if has_values { &Label::JSON_RECORD } else { &*label };
        let mut values = has_values.then(|| {
            Splitter::values_of(&message.bytes, self.policies.plan.input_kind(), &mut self.reader)
        });
        let mut only = values.is_none().then(|| whole.clone());
        let frames = std::iter::from_fn(|| only.take().or_else(|| values.as_mut()?.next()));
        self.output.unreadable = None;
        self.output.message_bytes = 2 * message.bytes.len();
        let plan = match plan {
            Ok(plan) => plan,
            Err(why) => {
                let cause = format!("the policies do not compile with these headers: {why}");
                let help = "replay it with --dbms and --table";
                let reject = Reject::new(Code::MissingDestination, cause, help);
                return frames.for_each(|frame| self.output.unmappable(at, &frame, reject.clone()));
            }
        };
        self.session.use_plan(&plan);
        let take = |mapped: rowcast::Mapped<'_>| _ = self.output.take_other(mapped, at, &whole);
        match &message.content {
            Content::Text(text) => self.text(at, text),
            Content::Replayed(replayed) => self.replay(at, replayed),
            Content::Tick => self.session.tick(message.received, take),
            Content::Finish => self.session.finish(take),
            Content::Note => {}
            _ => {
                for frame in frames {
                    self.frame(at, &frame, label);
                    if self.is_overfull() {
                        break;
                    }
                }
            }
        }
        if matches!(message.content, Content::Tick | Content::Finish) {
            self.output.close_windows(at, &whole);
        }
    }

    #[inline(never)]
    fn text(&mut self, at: At<'_>, text: &Text) {
        let bytes = &at.message.bytes[..];
        let Some((first, last)) = text.frames.first().zip(text.frames.last()) else { return };
        let starts_json = text.is_first && text.label.is_json_record();
        let is_recording = || recording_warning(bytes.get(first.range.clone())?);
        let warnings = [
            text.is_repaired.then(repaired_json),
            starts_json.then(is_recording).flatten(),
            text.is_first.then(|| text.label.warning()).flatten(),
        ];
        for warning in warnings.into_iter().flatten() {
            let unit = self.output.add_unit(at, first, None);
            self.output.log.warnings.push((unit, warning));
        }
        let label = &text.label;
        if self.policies.plan.input_kind() == InputKind::Bytes || label.format == Format::Senml {
            // A session that has taken a line cannot take its values again.
            for line in &text.frames {
                for frame in Splitter::values_in(bytes, line, &mut self.reader) {
                    self.frame(at, &Frame { kind: judged(frame.kind), ..frame }, label);
                }
            }
            return;
        } else if !text.is_json() && text.charset.is_none() && label.format != Format::Sparkplug {
            return self.records(at, text);
        }
        // One check of the encoding is much quicker than one for each message.
        let is_bare = label.is_json_record() && text.charset.is_none();
        let utf8 =
            is_bare.then(|| simdutf8::basic::from_utf8(&bytes[..last.range.end]).ok()).flatten();
        let context = at.message.context();
        // A broken frame stands as an empty message, which is not usual.
        let span = |frame: &Frame| match frame.kind {
            FrameKind::Line | FrameKind::Value => frame.range.clone(),
            _ => 0..0,
        };
        let usual = utf8.filter(|_| self.session.has_usual_messages());
        let spans = usual.map_or_else(Vec::new, |_| text.frames.iter().map(span).collect());
        let mut next = 0;
        while let Some(frame) = text.frames.get(next) {
            if let Some(all) = usual
                && let Some(outcomes) = self.session.push_usual(all, &spans[next..], &context)
            {
                next += self.output.take_usual(outcomes, at, next);
                continue;
            }
            let place = next as u32;
            next += 1;
            let mut is_whole = true;
            if let (Some(utf8), FrameKind::Line) = (utf8, &frame.kind)
                && let Some(line) = utf8.get(frame.range.clone())
            {
                self.session.push_json(
                    Payload::Text(line),
                    &context,
                    #[inline(always)]
                    |mut mapped| {
                        is_whole = self.output.take(&mut mapped, at, frame, Some(place));
                    },
                );
            } else {
                is_whole = self.frame(at, frame, label);
            }
            if !is_whole {
                for part in Splitter::split_line(bytes, frame) {
                    self.frame(at, &Frame { kind: judged(part.kind), ..part }, label);
                }
            }
        }
    }

    /// Maps a text whose frames each give one document at most.
    #[inline(never)]
    fn records(&mut self, at: At<'_>, text: &Text) {
        let Message { bytes, offset, .. } = at.message;
        let whole =
            Labelled { bytes: &bytes[..at.message.size()], label: &text.label, offset: *offset };
        let is_record = |frame: &Frame| matches!(frame.kind, FrameKind::Value);
        let mut first = 0;
        for run in text.frames.chunk_by(|a, b| is_record(a) && is_record(b)) {
            if is_record(&run[0]) {
                self.session.push_records(
                    whole,
                    run.iter().map(|frame| frame.range.clone()),
                    &at.message.context(),
                    #[inline(always)]
                    |place, mut mapped| {
                        self.output.take(
                            &mut mapped,
                            at,
                            &run[place],
                            Some((first + place) as u32),
                        );
                    },
                );
            } else {
                self.frame(at, &run[0], &text.label);
            }
            first += run.len();
        }
    }

    /// Maps a frame; or tells that it is a line that must be split first.
    #[inline(never)]
    fn frame(&mut self, at: At<'_>, frame: &Frame, label: &Label) -> bool {
        let mut is_whole = true;
        match at.message.payload(frame, self.policies.plan.input_kind()) {
            Ok(payload) => {
                let context = at.message.context();
                let take = |mapped: rowcast::Mapped<'_>| {
                    is_whole = self.output.take_other(mapped, at, frame)
                };
                match (&at.message.content, labelled(at, frame, &payload, label)) {
                    (Content::Payload(format), _) => {
                        self.session.push(&*payload, *format, &context, take)
                    }
                    (_, payload) => self.session.push_labelled(payload, &context, take),
                }
            }
            Err((reject, _)) => self.output.unmappable(at, frame, reject),
        }
        is_whole
    }

    fn replay(&mut self, at: At<'_>, replayed: &Replayed) {
        let Self { session, output, .. } = self;
        let frame = Frame {
            line: replayed.stored.line.unwrap_or(0),
            ..Frame::whole(at.message.bytes.len())
        };
        let unit = output.add_unit(at, &frame, None);
        let mut attempt = Attempt::new(replayed);
        let label = replayed.stored.label.clone().unwrap_or_default();
        let is_stored = |part, position| {
            replayed.marks.contains(&replayed.stored.mark(part, position, &replayed.plan))
        };
        if attempt.can_map() && label.is_window {
            attempt.takes_part(replayed);
            match output.reopen(&at.message.bytes) {
                Ok(window) => window.with_row(|row| match row {
                    Ok(row) => {
                        _ = output.row(
                            &row,
                            unit,
                            at.message.received,
                            is_stored(None, row.position()),
                            0,
                        )
                    }
                    Err(reject) => output.log.rejects.push((unit, reject)),
                }),
                Err(error) => output.log.rejects.push((
                    unit,
                    Reject::new(Code::InvalidJson, error.to_string(), "clear this reject"),
                )),
            }
        } else if attempt.can_map() {
            let payload = Labelled { bytes: &at.message.bytes, label: &label, offset: 0 };
            session.replay(payload, &at.message.context(), attempt.entry, |mapped| {
                let index = mapped.part.and_then(|part| part.index);
                output.log.tally.messages += u64::from(mapped.outcomes.messages().min(1));
                let (unit, (outcomes, mut contributions)) = match index {
                    None => (unit, attempt.select(replayed, mapped.outcomes)),
                    Some(_) if !attempt.takes_part(replayed) => return,
                    Some(index) => {
                        let unit = output.add_unit(at, &frame, mapped.part.map(Made::of));
                        attempt.parts.push((unit, index));
                        let contributions = mapped.outcomes.contributions().collect();
                        (unit, (mapped.outcomes.collect(), contributions))
                    }
                };
                output.blobs.start_message();
                let first_row = output.log.rows.len();
                for outcome in outcomes {
                    match outcome {
                        Ok(row) => {
                            output.row(
                                &row,
                                unit,
                                at.message.received,
                                is_stored(index, row.position()),
                                0,
                            );
                        }
                        Err(reject) => output.log.rejects.push((unit, reject)),
                    }
                }
                contributions.retain(|it| !is_stored(index, it.position()));
                attempt.counted.extend(
                    contributions.iter().map(|it| (it.route().dbms.clone(), index, it.position())),
                );
                output.roll_up(
                    contributions.into_iter(),
                    (at, &frame),
                    at.message.received,
                    first_row,
                );
            });
        }
        output.log.replays.push((unit, attempt));
    }
}

#[inline(always)]
fn labelled<'p>(at: At<'_>, frame: &Frame, bytes: &'p [u8], label: &'p Label) -> Labelled<'p> {
    let is_text = matches!(at.message.content, Content::Text(_));
    Labelled {
        bytes,
        label,
        offset: if is_text { at.message.offset + frame.range.start as u64 } else { 0 },
    }
}

/// The kind of a frame that is not to be split again.
fn judged(kind: FrameKind) -> FrameKind {
    if matches!(kind, FrameKind::Line) { FrameKind::Value } else { kind }
}
