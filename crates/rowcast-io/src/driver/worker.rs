//! The one place that maps: a chunk's messages go through a session, and their rows to an encoder.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::decode::{Decoder, Document, Format, Payload, recording_warning, repaired_json};
use rowcast::schema::Route;
use rowcast::{Code, Plan, Reject, Row, Session, Timestamp};

use super::limits::is_selected;
use super::mapped::{Extent, Fate, Log, Mapped, RowNote, TableNote, Unit, Window};
use super::replay::Attempt;
use super::writer::Writer;
use super::{Options, Policies};
use crate::model::{
    Chunk, Content, Error, Floor, Frame, FrameKind, Message, Receipt, Replayed, Result, Routing,
    Text,
};
use crate::sink::blobs::BlobWriter;
use crate::sink::names::database_name;
use crate::sink::{AnyEncoder, Slot};
use crate::source::text::Splitter;
use crate::system::locked;

/// The plans that are kept for routing headers.
const ROUTED_PLANS: usize = 64;
const RECENT_TABLES: usize = 61;

pub(super) struct Worker {
    pub session: Session,
    policies: Arc<Policies>,
    routed: HashMap<Routing, std::result::Result<Plan, String>>,
    /// Only to see where frames end.
    decoder: Decoder,
    takes_rows: bool,
    output: Output,
}

/// Takes what the session gives.
struct Output {
    encoder: Box<dyn AnyEncoder>,
    blobs: BlobWriter,
    patterns: Vec<String>,
    notes_rows: bool,
    log: Log,
    /// By the route's address, which is its alone while the route is held here.
    by_address: HashMap<usize, (Arc<Route>, u32)>,
    by_name: HashMap<(String, String), u32>,
    /// Some of those, each in the place that its address chooses, since hashing costs more.
    recent_tables: [(usize, u32); RECENT_TABLES],
    /// Those that the store had already.
    stored_rows: u64,
    failure: Option<Error>,
}

/// The message that is being mapped.
#[derive(Clone, Copy)]
struct At<'m> {
    index: u32,
    message: &'m Message,
    /// No database has anything of its stream past this.
    highest_floor: u64,
}

impl At<'_> {
    /// Whether a database has the rows of a frame from an earlier commit.
    #[inline(never)]
    fn has_stored(self, frame: &Frame, dbms: &str) -> bool {
        let end = self.message.end_of(frame);
        let floor = self.message.floor.as_deref().filter(|_| end <= self.highest_floor);
        floor.is_some_and(|floor| end <= floor.of(&database_name(dbms)))
    }
}

impl Worker {
    pub fn new(policies: &Arc<Policies>, options: &Options, writer: &mut Writer<'_>) -> Self {
        let output = Output {
            encoder: writer.sink.encoder(),
            blobs: BlobWriter::new(options.blobs.clone()),
            patterns: options.tables.clone(),
            notes_rows: writer.sink.catalog().is_some(),
            log: Log::default(),
            by_address: HashMap::default(),
            by_name: HashMap::default(),
            recent_tables: [(0, 0); RECENT_TABLES],
            stored_rows: 0,
            failure: None,
        };
        Self {
            session: policies.plan.session(),
            policies: Arc::clone(policies),
            routed: HashMap::default(),
            decoder: Decoder::new(policies.plan.input_kind()),
            takes_rows: writer.traits.takes_rows,
            output,
        }
    }

    /// Goes on for a sink that has been opened again.
    pub fn use_encoder(&mut self, encoder: Box<dyn AnyEncoder>) {
        self.output.encoder = encoder;
    }

    /// When this returns, the blobs of the chunk's rows are durable.
    pub fn map(&mut self, chunk: Chunk) -> Result<Mapped> {
        for (message, index) in chunk.messages.iter().zip(0..) {
            let highest_floor = message.floor.as_deref().map_or(0, Floor::highest);
            let at = At { index, message, highest_floor };
            let plan = self.plan_for(message);
            self.output.log.plans.push(plan.as_ref().unwrap_or(&self.policies.plan).clone());
            let Some(reply) = &message.reply else {
                if self.takes_rows {
                    self.message(at, plan);
                }
                continue;
            };
            let before = self.output.counts();
            self.message(at, plan);
            let after = self.output.counts();
            *locked(reply) = Receipt {
                messages: after.messages - before.messages,
                rows: after.rows - before.rows,
                skipped: after.skipped - before.skipped,
                rejects: Vec::new(),
            };
        }
        let output = &mut self.output;
        output.by_address.clear();
        output.by_name.clear();
        output.recent_tables.fill((0, 0));
        let next = Log {
            units: Vec::with_capacity(output.log.units.len()),
            rows: Vec::with_capacity(output.log.rows.len()),
            ..Log::default()
        };
        let mut log = std::mem::replace(&mut output.log, next);
        log.tally.on_error = self.session.take_on_error_counts();
        let batch = output.encoder.batch();
        let synced = output.blobs.sync();
        output.failure.take().map_or(synced, Err)?;
        Ok(Mapped { chunk, batch, log })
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
        let frames = match &message.content {
            #[cfg(feature = "live")]
            Content::Body => {
                let input_kind = self.policies.plan.input_kind();
                &Splitter::values_of(&message.bytes, input_kind, &mut self.decoder)[..]
            }
            _ => std::slice::from_ref(&whole),
        };
        let plan = match plan {
            Ok(plan) => plan,
            Err(why) => {
                let cause = format!("the policies do not compile with these headers: {why}");
                let help = "replay it with --dbms and --table";
                let reject = Reject::new(Code::MissingDestination, cause, help);
                return frames
                    .iter()
                    .for_each(|frame| self.output.unmappable(at, frame, reject.clone()));
            }
        };
        self.session.use_plan(&plan);
        let take = |mapped: rowcast::Mapped<'_>| _ = self.output.take_other(mapped, at, &whole);
        match &message.content {
            Content::Text(text) => self.text(at, text),
            Content::Replayed(replayed) => self.replay(at, replayed),
            Content::Tick => self.session.tick(message.received, take),
            Content::Finish => self.session.finish(take),
            _ => frames.iter().for_each(|frame| _ = self.frame(at, frame)),
        }
    }

    #[inline(never)]
    fn text(&mut self, at: At<'_>, text: &Text) {
        let bytes = &at.message.bytes[..];
        let Some((first, last)) = text.frames.first().zip(text.frames.last()) else { return };
        let starts_json = at.message.offset == 0 && text.format == Format::Json;
        let is_recording = || recording_warning(bytes.get(first.range.clone())?);
        let warnings =
            [text.is_repaired.then(repaired_json), starts_json.then(is_recording).flatten()];
        for warning in warnings.into_iter().flatten() {
            let unit = self.output.add_unit(at, first, None);
            self.output.log.warnings.push((unit, warning));
        }
        if self.session.is_ordered() {
            // A session that has taken a line cannot take its values again.
            for line in &text.frames {
                for frame in Splitter::values_in(bytes, line, &mut self.decoder) {
                    self.frame(at, &Frame { kind: judged(frame.kind), ..frame });
                }
            }
            return;
        }
        // One check of the encoding is much quicker than one for each message.
        let is_bare = text.format == Format::Json && text.charset.is_none();
        let utf8 =
            is_bare.then(|| simdutf8::basic::from_utf8(&bytes[..last.range.end]).ok()).flatten();
        let context = at.message.context();
        for (frame, place) in text.frames.iter().zip(0..) {
            let mut is_whole = true;
            if let (Some(utf8), FrameKind::Line) = (utf8, &frame.kind)
                && let Some(line) = utf8.get(frame.range.clone())
            {
                self.session.push(
                    Payload::Text(line),
                    Format::Json,
                    &context,
                    #[inline(always)]
                    |mut mapped| {
                        is_whole = self.output.take(&mut mapped, at, frame, Some(place));
                    },
                );
            } else {
                is_whole = self.frame(at, frame);
            }
            if !is_whole {
                for part in Splitter::split_line(bytes, frame) {
                    self.frame(at, &Frame { kind: judged(part.kind), ..part });
                }
            }
        }
    }

    /// Maps a frame; or tells that it is a line that must be split first.
    #[inline(never)]
    fn frame(&mut self, at: At<'_>, frame: &Frame) -> bool {
        let mut is_whole = true;
        match at.message.payload(frame, self.policies.plan.input_kind()) {
            Ok(payload) => {
                let context = at.message.context();
                self.session.push(
                    Payload::Bytes(&payload),
                    at.message.format(),
                    &context,
                    |mapped| {
                        is_whole = self.output.take_other(mapped, at, frame);
                    },
                );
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
        if attempt.can_map() {
            let document = Document { text: &at.message.bytes, context: at.message.context() };
            session.replay(document, |mapped| {
                output.log.tally.messages += u64::from(mapped.outcomes.messages().min(1));
                output.blobs.start_message();
                for outcome in attempt.select(replayed, mapped.outcomes) {
                    match outcome {
                        Ok(row) => {
                            let mark = replayed.stored.mark(row.position(), &replayed.plan);
                            let is_stored = replayed.marks.contains(&mark);
                            output.row(&row, unit, at.message.received, is_stored);
                        }
                        Err(reject) => output.log.rejects.push((unit, reject)),
                    }
                }
            });
        }
        output.log.replays.push((unit, attempt));
    }
}

/// The kind of a frame that is not to be split again.
fn judged(kind: FrameKind) -> FrameKind {
    if matches!(kind, FrameKind::Line) { FrameKind::Value } else { kind }
}

impl Output {
    fn counts(&self) -> Receipt {
        let tally = &self.log.tally;
        Receipt {
            messages: tally.messages,
            rows: tally.rows + self.stored_rows,
            skipped: tally.skips.total(),
            rejects: Vec::new(),
        }
    }

    #[inline(never)]
    fn add_unit(&mut self, at: At<'_>, frame: &Frame, window: Option<Window>) -> u32 {
        let extent = Extent::Other(Box::new((frame.clone(), window)));
        self.log.units.push(Unit { message: at.index, extent });
        self.log.units.len() as u32 - 1
    }

    fn unmappable(&mut self, at: At<'_>, frame: &Frame, reject: Reject) {
        let unit = self.add_unit(at, frame, None);
        self.log.tally.messages += 1;
        self.log.rejects.push((unit, reject));
    }

    #[inline(never)]
    fn take_other(&mut self, mut mapped: rowcast::Mapped<'_>, at: At<'_>, frame: &Frame) -> bool {
        self.take(&mut mapped, at, frame, None)
    }

    /// Takes what a document gave; or tells that its frame is a line that must be split first.
    /// `place` is that of the frame among those of its text, if the document is just that line.
    #[inline(always)]
    fn take(
        &mut self,
        mapped: &mut rowcast::Mapped<'_>,
        at: At<'_>,
        frame: &Frame,
        place: Option<u32>,
    ) -> bool {
        let rowcast::Mapped { document, is_window, outcomes, .. } = mapped;
        let unit = self.log.units.len() as u32;
        let received = document.context.received();
        let mut is_referred_to = self.notes_rows;
        self.blobs.start_message();
        for outcome in &mut *outcomes {
            match outcome {
                Ok(row) => {
                    let is_stored = at.highest_floor > 0 && at.has_stored(frame, row.dbms());
                    is_referred_to |= !self.row(&row, unit, received, is_stored);
                }
                Err(reject)
                    if matches!(frame.kind, FrameKind::Line) && reject.offset().is_some() =>
                {
                    return false;
                }
                Err(reject) => {
                    is_referred_to = true;
                    self.log.rejects.push((unit, reject));
                }
            }
        }
        self.log.tally.messages += u64::from(outcomes.messages());
        self.log.tally.skips.add(outcomes.skips());
        for warning in outcomes.warnings() {
            is_referred_to = true;
            self.log.warnings.push((unit, warning.clone()));
        }
        match place {
            _ if !is_referred_to => {}
            Some(place) => {
                self.log.units.push(Unit { message: at.index, extent: Extent::Line(place) })
            }
            None => {
                let window = is_window.then(|| Window { text: document.text.to_vec(), received });
                self.add_unit(at, frame, window);
            }
        }
        true
    }

    /// `false` if the row has become a reject.
    #[inline(always)]
    fn row(&mut self, row: &Row<'_>, unit: u32, received: Timestamp, is_stored: bool) -> bool {
        let table = if self.notes_rows { self.table(row.route()) } else { 0 };
        if self.notes_rows && !self.log.tables[table as usize].is_selected {
            return true;
        }
        match self.blobs.store(row) {
            Ok(None) => {}
            Ok(Some(collision)) => {
                self.log.rejects.push((unit, collision));
                return false;
            }
            Err(error) => {
                // The chunk fails, and one failure of a slow disk or bucket is enough.
                self.blobs.give_up();
                self.failure = Some(error);
            }
        }
        let index = self.log.rows.len() as u32;
        if self.notes_rows {
            let fate = if is_stored { Fate::Stored } else { Fate::New };
            self.log.rows.push(RowNote { unit, table, position: row.position(), fate });
            self.log.tables[table as usize].new_rows += u64::from(!is_stored);
        }
        if is_stored {
            self.stored_rows += 1;
        } else {
            self.log.tally.rows += 1;
            self.encoder.add(row, Slot { index, table, received });
        }
        true
    }

    #[inline(always)]
    fn table(&mut self, route: &Arc<Route>) -> u32 {
        let address = Arc::as_ptr(route).addr();
        let place = address % RECENT_TABLES;
        if self.recent_tables[place].0 != address {
            self.recent_tables[place] = (address, self.find_table(route));
        }
        self.recent_tables[place].1
    }

    #[inline(never)]
    fn find_table(&mut self, route: &Arc<Route>) -> u32 {
        let by_name = || {
            let name = (route.dbms.clone(), route.table.clone());
            let table = *self.by_name.entry(name).or_insert_with(|| {
                let is_selected = is_selected(&self.patterns, route);
                self.log.tables.push(TableNote {
                    route: Arc::clone(route),
                    is_selected,
                    new_rows: 0,
                });
                self.log.tables.len() as u32 - 1
            });
            (Arc::clone(route), table)
        };
        self.by_address.entry(Arc::as_ptr(route).addr()).or_insert_with(by_name).1
    }
}
