//! The one way from payloads to rows: decoders, the mapper, and all that lasts between messages.

mod stage;
mod state;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use stage::Stage;
pub use state::{State, StateError};

use crate::decode::{
    Batch, BirthTrust, Decoded, Decoder, Document, Format, InputKind, Label, Labelled, NodeEvents,
    Part, Payload, Verdict,
};
use crate::exec::Memory;
use crate::mapper::Input;
use crate::{
    Context, Diagnostic, Findings, Mapper, OnErrorCount, Outcomes, Plan, Timestamp, Window,
    Windows, limits,
};

/// How many mappers are kept for plans that are not in use.
const SPARE_MAPPERS: usize = 64;
/// About what a store notes of each part of a payload, beside its bytes and its rows.
const PART_BYTES: usize = 256;

/// Maps one stream of messages, with any plan and in any [`Format`].
///
/// Unless it [`is_ordered`](Self::is_ordered), several sessions can share a stream, and give the
/// same rows as one would.
///
/// ```
/// use rowcast::decode::Format;
/// use rowcast::{Context, Plan, State, Timestamp, Value};
///
/// let plan = Plan::compile(
///     r#"{"mapping": {"id": "m", "dbms": "plant", "table": "energy", "schema": {
///         "kwh": {"type": "float"}, "used": {"type": "float", "compute": "increase(kwh)"}}}}"#,
/// )?;
/// let context = Context::at(Timestamp::from_micros(0));
/// let mut session = plan.session();
/// session.push(r#"{"kwh": 100.1}"#, Format::Json, &context, |_| {});
/// let mut state = State::default();
/// session.save(&mut state);
/// let saved = serde_json::to_string(&state)?;
///
/// // After a restart, another session goes on from there.
/// let mut next = plan.session();
/// next.resume(&serde_json::from_str(&saved)?)?;
/// next.push(r#"{"kwh": 100.3}"#, Format::Json, &context, |mut mapped| {
///     assert_eq!(mapped.outcomes.next().unwrap().unwrap().get("used"), Some(Value::Float(0.2)));
/// });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    decoder: Decoder,
    mapper: Mapper,
    spare_mappers: Vec<Mapper>,
    /// Only a plan that numbers or aggregates its messages has one.
    stage: Option<Stage>,
    has_changed: bool,
    /// Those of its rollups, unless the caller has them.
    windows: Option<Windows>,
    /// Its policies name no format, and it has assumed none.
    reads_only_json: bool,
    has_births: bool,
    max_message_bytes: usize,
}

/// What one document gave.
#[non_exhaustive]
pub struct Mapped<'a> {
    /// What the policies were given; or the payload, if it could not be decoded.
    pub document: Document<'a>,
    /// Whether the document is a window that has closed, and not the message that was pushed.
    pub is_window: bool,
    /// Whether it was taken out of the payload, and is not the payload's own text.
    pub is_inner: bool,
    /// What a reject must keep of it. `None` if the payload is JSON, or is not read.
    pub part: Option<Part<'a>>,
    /// Its rows and rejects.
    pub outcomes: Outcomes<'a>,
}

impl Session {
    pub(crate) fn new(plan: &Plan) -> Self {
        let mut mapper = plan.mapper();
        mapper.lacks_session = false;
        mapper.state.memory =
            plan.has_memory().then(|| Box::new(Memory::new(&plan.program.memories)));
        Self {
            decoder: Decoder::new(plan),
            mapper,
            windows: plan.has_rollups().then(|| Windows::whole(plan)),
            spare_mappers: Vec::new(),
            stage: (plan.input_kind() == InputKind::Bytes).then(|| plan.stage()),
            has_changed: false,
            reads_only_json: plan.program.decodings.is_empty(),
            has_births: plan.program.decodings.iter().any(|it| it.format == Format::Sparkplug),
            max_message_bytes: 0,
        }
    }

    /// Whether a message's rows depend on those before it. Only then has it any state to save.
    #[inline]
    pub fn is_ordered(&self) -> bool {
        self.is_ordered_on_json() || self.has_births
    }

    /// The same for messages that every policy reads as JSON, which have no Sparkplug births.
    #[inline]
    pub fn is_ordered_on_json(&self) -> bool {
        self.stage.is_some() || self.mapper.state.memory.is_some() || self.windows.is_some()
    }

    /// Has each policy that names no format read payloads in this one, whatever their labels say.
    pub fn assume(&mut self, format: Format) {
        self.decoder.payloads.assumed = Some(format);
        self.reads_only_json = false;
        self.has_births |= format == Format::Sparkplug;
    }

    /// Says when a Sparkplug birth may name the metrics of later messages.
    pub fn trust_births(&mut self, trust: BirthTrust) {
        self.decoder.births().trust = trust;
    }

    /// What has gone wrong with Sparkplug nodes since the last call.
    pub fn take_node_events(&mut self) -> NodeEvents {
        std::mem::take(&mut self.decoder.births().events)
    }

    /// Maps the next messages with another compilation of the same policies, such as one for
    /// another table. The state stays.
    pub fn use_plan(&mut self, plan: &Plan) {
        let is_its = |mapper: &Mapper| Arc::ptr_eq(&mapper.program, &plan.program);
        if is_its(&self.mapper) {
            return;
        }
        let spare = self.spare_mappers.iter().position(is_its);
        let mut mapper =
            spare.map_or_else(|| plan.mapper(), |place| self.spare_mappers.remove(place));
        let memory = self.mapper.state.memory.take();
        let shapes = &plan.program.memories;
        mapper.lacks_session =
            memory.as_ref().map_or(!shapes.is_empty(), |memory| !memory.is_for(shapes));
        mapper.state.memory = memory;
        if self.spare_mappers.len() == SPARE_MAPPERS {
            self.spare_mappers.remove(0);
        }
        self.decoder.payloads.program = Arc::clone(&plan.program);
        self.mapper.shrink();
        self.spare_mappers.push(std::mem::replace(&mut self.mapper, mapper));
        self.mapper.set_max_message_bytes(self.max_message_bytes);
    }

    /// Lets a message and its rows take the [memory](crate::limits::memory_for) that goes with a size limit.
    pub fn set_max_message_bytes(&mut self, bytes: usize) {
        self.max_message_bytes = bytes;
        self.mapper.set_max_message_bytes(bytes);
        self.decoder.set_max_message_bytes(bytes);
    }

    /// Gives back the memory that a large message has taken, which otherwise waits for the next.
    pub fn shrink(&mut self) {
        self.mapper.shrink();
        self.decoder.shrink();
    }

    /// Maps a message. A policy's own `payload` comes before `format`. `each` gets any windows that the
    /// message closes, and then the result of each document in it.
    #[inline(always)]
    pub fn push<'a>(
        &mut self,
        payload: impl Into<Payload<'a>>,
        format: Format,
        context: &Context<'a>,
        mut each: impl FnMut(Mapped<'_>),
    ) {
        let payload = payload.into();
        if format == Format::Json && self.reads_only_json {
            self.push_json(payload, context, each);
        } else {
            let payload = Labelled { bytes: payload.bytes(), label: &format.into(), offset: 0 };
            self.decode(payload, context, true, &mut each);
        }
    }

    /// The same for a message that every policy reads as JSON.
    #[inline(always)]
    pub fn push_json<'a>(
        &mut self,
        payload: Payload<'a>,
        context: &Context<'a>,
        mut each: impl FnMut(Mapped<'_>),
    ) {
        if self.stage.is_none() && self.windows.is_none() {
            each(map(&mut self.mapper, payload, context, false));
        } else {
            let payload =
                Labelled { bytes: payload.bytes(), label: &Label::JSON_RECORD, offset: 0 };
            self.decode(payload, context, true, &mut each);
        }
    }

    /// Maps the first of some messages in a text at once, if they are usual: JSON objects that give rows and nothing
    /// else, under a plan that only copies values into cells. That is much quicker than one by one.
    ///
    /// [`Outcomes::messages`] says how many it has taken, and each of those starts at the row of reading 0.
    /// After `None`, [`push_json`](Self::push_json) the first, and then try again.
    pub fn push_usual<'a>(
        &'a mut self,
        text: &'a str,
        messages: &[Range<usize>],
        context: &Context<'_>,
    ) -> Option<Outcomes<'a>> {
        self.mapper.run_usual((text, messages), context)
    }

    /// Whether [`push_usual`](Self::push_usual) can take any message at all.
    pub fn has_usual_messages(&self) -> bool {
        self.mapper.batcher.is_some()
    }

    /// The same as `push` for a payload of which its source knows more than a format.
    #[inline]
    pub fn push_labelled(
        &mut self,
        payload: Labelled<'_>,
        context: &Context<'_>,
        mut each: impl FnMut(Mapped<'_>),
    ) {
        match payload.label.is_json_record() {
            true => self.push_json(payload.bytes.into(), context, each),
            false => self.decode(payload, context, true, &mut each),
        }
    }

    /// Maps the records that a [`Cutter`](crate::decode::Cutter) has found in a text, much quicker than
    /// one by one. `each` gets the results of each after its place among them. Those of a CSV row may
    /// have that row for their document, and no JSON.
    #[inline(always)]
    pub fn push_records(
        &mut self,
        text: Labelled<'_>,
        records: impl Iterator<Item = Range<usize>>,
        context: &Context<'_>,
        mut each: impl FnMut(usize, Mapped<'_>),
    ) {
        let batch = Batch::new(&mut self.decoder, text, context)
            .filter(|_| self.stage.is_none() && self.windows.is_none());
        for (place, range) in records.enumerate() {
            let bytes = &text.bytes[range.clone()];
            if let Some(batch) = &batch
                && let Some(input) = batch.input(&mut self.decoder, range.clone())
            {
                let json = if let Input::Json(json) = input { json.bytes() } else { bytes };
                let document = Document { text: json, context: batch.context };
                let part = Some(Part { bytes, label: text.label, index: None });
                let outcomes = self.mapper.run(input, &batch.context);
                each(place, Mapped { document, is_window: false, is_inner: true, part, outcomes });
            } else {
                let payload = Labelled { bytes, offset: text.offset + range.start as u64, ..text };
                self.decode(payload, context, true, &mut |mapped| each(place, mapped));
            }
        }
    }

    /// Maps a payload that was rejected before, for one of the plan's entries or for all. No window
    /// takes it, since it may be one itself.
    pub fn replay(
        &mut self,
        payload: Labelled<'_>,
        context: &Context<'_>,
        entry: Option<u32>,
        mut each: impl FnMut(Mapped<'_>),
    ) {
        // A broker's text is kept as the string that it stood for, and the policy may now name its format.
        let is_kept_as_json = !self.reads_only_json && *payload.label == Label::default();
        let text = is_kept_as_json.then(|| serde_json::from_slice::<String>(payload.bytes).ok());
        let text = text
            .flatten()
            .filter(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_err());
        let of_broker = Label::from(Format::Mqtt);
        let payload = text.as_ref().map_or(payload, |text| Labelled {
            bytes: text.as_bytes(),
            label: &of_broker,
            offset: 0,
        });
        self.decoder.payloads.only = entry;
        self.decode(payload, context, false, &mut each);
        self.decoder.payloads.only = None;
        self.take_node_events();
    }

    #[inline(never)]
    fn decode(
        &mut self,
        payload: Labelled<'_>,
        context: &Context<'_>,
        folds: bool,
        each: Each<'_>,
    ) {
        let Self { decoder, mapper, stage, has_changed, windows: of_rollups, .. } = self;
        let mut room = limits::memory_for(self.max_message_bytes) / 2;
        let mut has_warned = payload.label.header().is_some();
        decoder.decode_while(payload, context, &mut |decoded| {
            let Decoded { document, verdict, part, is_inner, excluded } = decoded;
            let mut context = document.context;
            let mut is_folded = false;
            if let (Some(stage), Verdict::Document) = (&mut *stage, &verdict) {
                *has_changed = true;
                if folds {
                    stage.advance(context.received, windows(mapper, each));
                    let now = stage::millis(context.received);
                    is_folded = stage.fold(document.text, now, &mut windows(mapper, each));
                }
                if !is_folded {
                    context = stage.numbered(context);
                }
            }
            if !excluded.is_empty() {
                mapper.state.excluded.extend_from_slice(excluded);
            }
            let warnings;
            let mut outcomes = match verdict {
                Verdict::Document if is_folded => mapper.unmapped(None, None),
                Verdict::Document => mapper.run(Input::Json(document.text.into()), &context),
                Verdict::Skipped(reason) => mapper.unmapped(None, Some(reason)),
                Verdict::Rejected(reject) => mapper.unmapped(Some(reject), None),
            };
            if !std::mem::replace(&mut has_warned, true)
                && let Some(warning) = part.and_then(|part| part.label.warning())
            {
                warnings = [outcomes.warnings(), &[warning]].concat();
                outcomes = outcomes.with_warnings(&warnings);
            }
            let kept = part.map_or(0, |part| part.bytes.len());
            let rejects = outcomes.rowless().rejected as usize;
            room = room.saturating_sub(outcomes.bytes() + kept + (1 + 4 * rejects) * PART_BYTES);
            let document = Document { context, ..document };
            let contributions = outcomes.contributions();
            each(Mapped { document, is_window: false, is_inner, part, outcomes });
            for contribution in contributions {
                let Some(windows) = of_rollups else { break };
                windows.add(&contribution, context.received, &mut |window| {
                    give(&window, context.received, each)
                });
            }
            mapper.state.excluded.clear();
            room > 0
        });
    }

    /// When [`tick`](Self::tick) may next have something to do.
    pub fn next_tick(&self) -> Option<Timestamp> {
        let of_stage = self.stage.as_ref().and_then(Stage::first_end);
        of_stage.or_else(|| self.windows.as_ref()?.next_tick())
    }

    /// Closes the windows whose time is over at `now`. Call it while no message comes.
    pub fn tick(&mut self, now: impl Into<Timestamp>, mut each: impl FnMut(Mapped<'_>)) {
        let now = now.into();
        if let Some(stage) = &mut self.stage {
            self.has_changed = true;
            stage.advance(now, windows(&mut self.mapper, &mut each));
        } else if let Some(windows) = &mut self.windows {
            windows.tick(now, &mut |window| give(&window, now, &mut each));
        }
    }

    /// Closes all windows, as at the end of a file.
    pub fn finish(&mut self, mut each: impl FnMut(Mapped<'_>)) {
        if let Some(stage) = &mut self.stage {
            self.has_changed = true;
            stage.finish(windows(&mut self.mapper, &mut each));
        } else if let Some(windows) = &mut self.windows {
            windows.finish(&mut |window| give(&window, Timestamp::from_micros(0), &mut each));
        }
        if let Some(memory) = &mut self.mapper.state.memory {
            memory.end_file();
        }
    }

    /// Leaves rollups to the caller, who adds each of [`Outcomes::contributions`] to [`Windows`].
    pub fn detach_windows(&mut self) {
        self.windows = None;
    }

    /// Makes it record [`Outcomes::steps`], which is slow.
    pub fn trace(&mut self) {
        self.mapper.trace();
    }

    /// Has it warn, as `never-found`, of a column that the messages of a topic used to have, and that
    /// 1,000 rows on end have lacked. This holds for the plan that is in use.
    pub fn watch_for_lapses(&mut self) {
        self.mapper.state.findings.watch_for_lapses();
    }

    /// What its brings have found, for [`Plan::never_found`].
    pub fn findings(&self) -> &Findings {
        &self.mapper.state.findings
    }

    /// While it traces: a warning for each column, and each other path, that never found anything.
    pub fn never_matched(&self) -> Vec<Diagnostic> {
        let mut warnings = self.mapper.never_found();
        let key = |warning: &Diagnostic| (warning.policy.clone(), warning.message.clone());
        let said: foldhash::HashSet<_> = warnings.iter().map(key).collect();
        let of_paths = self.mapper.state.path_findings.warnings();
        warnings.extend(of_paths.filter(|warning| !said.contains(&key(warning))));
        warnings
    }

    /// The values that `on_error` has dealt with since the last call.
    pub fn take_on_error_counts(&mut self) -> Vec<OnErrorCount> {
        let mappers = self.spare_mappers.iter_mut().chain([&mut self.mapper]);
        mappers
            .flat_map(|mapper| mapper.state.findings.take_on_error_counts(&mapper.program))
            .collect()
    }
}

type Each<'e> = &'e mut dyn FnMut(Mapped<'_>);

#[inline(always)]
fn map<'a>(
    mapper: &'a mut Mapper,
    payload: Payload<'a>,
    context: &Context<'a>,
    is_window: bool,
) -> Mapped<'a> {
    let mut outcomes = mapper.run(Input::Json(payload), context);
    if is_window {
        outcomes.messages = 0;
    }
    let document = Document { text: payload.bytes(), context: *context };
    Mapped { document, is_window, is_inner: false, part: None, outcomes }
}

fn give(window: &Window, received: Timestamp, each: Each<'_>) {
    let text = window.to_string();
    let document = Document { text: text.as_bytes(), context: Context::at(received) };
    window.with_row(|row| {
        each(Mapped {
            document,
            is_window: true,
            is_inner: false,
            part: None,
            outcomes: Outcomes::of_window(&row),
        })
    });
}

/// Maps each window that a stage gives.
fn windows<'e>(mapper: &'e mut Mapper, each: Each<'e>) -> impl FnMut(&[u8], &Context<'_>) + 'e {
    move |text, context| each(map(mapper, Payload::Bytes(text), context, true))
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("stage", &self.stage).finish_non_exhaustive()
    }
}
