//! Maps messages with a plan.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, slice};

use bumpalo::Bump;

use crate::code::Code;
use crate::diagnostic::Diagnostic;
use crate::exec::{
    self, Batcher, Contribution, Findings, Payload, Rowless, Run, Share, Skip, Skips, State, Step,
    Tape, Untimely,
};
use crate::json::{Node, RowTape};
use crate::limits;
use crate::plan::{Format, InputKind, Program};
use crate::reject::Reject;
use crate::row::{Layout, Record, Route, Row};
use crate::value::{DecimalMark, Timestamp, Value};

/// Buffers that one large message has made bigger than this are given back.
const MAX_RETAINED_BYTES: usize = 8 << 20;

/// What a mapping may know about a message beside its content.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub(crate) received: Timestamp,
    pub(crate) topic: Option<&'a str>,
    pub(crate) is_load_time: bool,
    pub(crate) record: Option<&'a str>,
    /// Its number, which only a `Stage` gives.
    pub(crate) offset: Option<u64>,
    pub(crate) provenance: Provenance,
}

/// What a decoder knows of a document beside its text.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Provenance {
    pub format: Format,
    /// Only a CSV row has one. Its strings are cells, which may spell numbers.
    pub decimal: Option<DecimalMark>,
    /// The unit of its timestamp is known.
    pub has_nanoseconds: bool,
}

impl<'a> Context<'a> {
    /// For a message that was received at this time, which is what `now()` gives.
    pub fn at(received: impl Into<Timestamp>) -> Self {
        Self {
            received: received.into(),
            topic: None,
            is_load_time: false,
            record: None,
            offset: None,
            provenance: Provenance::default(),
        }
    }

    /// Adds the topic that the message came on.
    #[must_use]
    pub fn with_topic(self, topic: &'a str) -> Self {
        Self { topic: Some(topic), ..self }
    }

    /// Says that the time is only when the message was loaded, as from a file. It then settles no local
    /// time that comes twice.
    #[must_use]
    pub fn loaded(self) -> Self {
        Self { is_load_time: true, ..self }
    }

    /// Adds what `@record` reads: a JSON object, such as `{"key": "pump-1", "headers": {}}`.
    #[must_use]
    pub fn with_record(self, json: &'a str) -> Self {
        Self { record: Some(json), ..self }
    }

    /// Whether it is [`loaded`](Self::loaded).
    pub fn is_load_time(&self) -> bool {
        self.is_load_time
    }

    /// What `@record` reads.
    pub fn record(&self) -> Option<&'a str> {
        self.record
    }

    /// When the message was received.
    #[inline]
    pub fn received(&self) -> Timestamp {
        self.received
    }

    /// The topic that it came on.
    #[inline]
    pub fn topic(&self) -> Option<&'a str> {
        self.topic
    }
}

/// What a mapper is given.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Json(Payload<'a>),
    /// The JSON in its own buffer.
    Serialised,
    /// A CSV row that is on its tape already, and its text.
    Row(&'a RowTape, &'a [u8]),
}

/// One thread's buffers for mapping with a [`Plan`](crate::Plan).
///
/// Keep it for many messages: once it has seen their shapes, it allocates nothing. What it has
/// mapped before never changes a result, so a policy with memory or rollups needs a
/// [`Session`](crate::Session).
pub struct Mapper {
    pub(crate) program: Arc<Program>,
    pub(crate) state: State,
    arena: Bump,
    /// For rows and for cells. An arena's next chunk is twice its last, so large lists share none.
    lists: [Bump; 2],
    tape: Tape,
    memory_limit: usize,
    found: [Vec<u32>; 2],
    serialised: Vec<u8>,
    pub(crate) batcher: Option<Batcher>,
    /// Its plan has memory or rollups, and it is in no session that serves them.
    pub(crate) lacks_session: bool,
}

impl Mapper {
    pub(crate) fn new(program: Arc<Program>) -> Self {
        let state = State { findings: Findings::new(&program), ..State::default() };
        Self {
            lacks_session: !program.memories.is_empty() || program.has_rollups,
            batcher: Batcher::new(&program),
            program,
            state,
            arena: Bump::new(),
            lists: Default::default(),
            tape: Tape::default(),
            memory_limit: limits::memory_for(0),
            found: Default::default(),
            serialised: Vec::new(),
        }
    }

    /// Maps a message that is JSON text, given as bytes or as a string. To heed a policy's `payload`,
    /// use a [`Session`](crate::Session).
    #[inline]
    pub fn map<'a>(
        &'a mut self,
        message: &'a (impl AsRef<[u8]> + ?Sized),
        context: &Context<'a>,
    ) -> Outcomes<'a> {
        self.run(Input::Json(Payload::Bytes(message.as_ref())), context)
    }

    /// Maps a message that is already parsed.
    pub fn map_value<'a>(
        &'a mut self,
        message: &serde_json::Value,
        context: &Context<'a>,
    ) -> Outcomes<'a> {
        self.serialised.clear();
        // A `Value` always serialises. If one did not, its cut text would be rejected.
        _ = serde_json::to_writer(&mut self.serialised, message);
        self.run(Input::Serialised, context)
    }

    /// A `never-found` warning for each column whose bring has found nothing in any message so
    /// far. Ask at the end of the input: a default can hide a misspelled key.
    pub fn never_found(&self) -> Vec<Diagnostic> {
        self.state.findings.warnings(&self.program)
    }

    /// Makes it record [`Outcomes::steps`], which is slow.
    pub fn trace(&mut self) {
        self.state.trace = Some(Vec::new());
    }

    /// Lets a message and its rows take the [memory](limits::memory_for) that goes with a size limit.
    pub fn set_max_message_bytes(&mut self, bytes: usize) {
        self.memory_limit = limits::memory_for(bytes);
    }

    /// Gives back the memory that a large message has taken.
    #[inline(always)]
    pub(crate) fn shrink(&mut self) {
        let Self { state, arena, lists, tape, .. } = self;
        let tape_bytes = tape.nodes.capacity() * size_of::<Node>();
        let list_bytes = lists[0].allocated_bytes() + lists[1].allocated_bytes();
        if arena.allocated_bytes() + list_bytes + tape_bytes > MAX_RETAINED_BYTES {
            *arena = Bump::new();
            *lists = Default::default();
            tape.nodes = Vec::new();
            state.rejects = Vec::new();
            state.signature = Vec::new();
        }
        state.routes.trim();
        state.layouts.trim();
    }

    /// The outcomes of a message that no policy gets: a reject, a skip, or nothing at all.
    pub(crate) fn unmapped(&mut self, reject: Option<Reject>, skip: Option<Skip>) -> Outcomes<'_> {
        let state = &mut self.state;
        state.skips = Skips::default();
        if let Some(skip) = skip {
            state.skips.count(skip);
        }
        state.rowless = Rowless { skipped: state.skips, rejected: reject.is_some().into() };
        if let Some(steps) = &mut state.trace {
            steps.clear();
            if let Some(reject) = &reject {
                steps.push(Step::Rejected(reject.clone()));
            }
            if let Some(skip) = skip {
                steps.push(Step::Skipped { reason: skip.as_str() });
            }
        }
        state.rejects = Vec::from_iter(reject);
        state.assign_rejects();
        Outcomes {
            records: [Record::REJECT][..state.rejects.len()].iter(),
            rejects: state.rejects.iter(),
            skips: &state.skips,
            rowless: &state.rowless,
            steps: state.trace.as_deref().unwrap_or_default(),
            messages: 1,
            ..Outcomes::none()
        }
    }

    /// See [`Session::push_usual`](crate::Session::push_usual).
    pub(crate) fn run_usual<'a>(
        &'a mut self,
        messages: (&'a str, &[Range<usize>]),
        context: &Context<'_>,
    ) -> Option<Outcomes<'a>> {
        self.shrink();
        let Self { program, state, arena, lists, tape, found, batcher, .. } = self;
        let batcher = batcher.as_mut().filter(|_| state.trace.is_none())?;
        arena.reset();
        lists.iter_mut().for_each(Bump::reset);
        let arenas = [&*arena, &lists[0], &lists[1]];
        let (records, cells, taken) =
            batcher.map(program, messages, context, arenas, tape, found, state)?;
        Some(Outcomes {
            records: records.iter(),
            cells,
            routes: &state.routes.all,
            layouts: &state.layouts.all,
            messages: taken as u32,
            bytes: state.row_bytes(records.len(), cells.len()),
            ..Outcomes::none()
        })
    }

    #[inline(always)]
    pub(crate) fn run<'a>(&'a mut self, input: Input<'a>, context: &Context<'a>) -> Outcomes<'a> {
        self.shrink();
        let Self {
            program,
            state,
            arena,
            lists,
            tape,
            found,
            serialised,
            memory_limit,
            lacks_session,
            ..
        } = self;
        arena.reset();
        lists.iter_mut().for_each(Bump::reset);
        state.text_bytes = 0;
        state.rejects.clear();
        state.warnings.clear();
        state.rowless = Rowless::default();
        state.findings.start_message(context.topic);
        state.skips = Skips::default();
        state.untimely = Untimely::default();
        if let Some(memory) = &mut state.memory {
            memory.start_message();
        }
        if let Some(steps) = &mut state.trace {
            steps.clear();
        }
        let message = match input {
            Input::Json(payload) => payload,
            Input::Serialised => Payload::Bytes(serialised),
            Input::Row(_, text) => Payload::Bytes(text),
        };
        // A decoded document shares its memory with its payload and the decoder.
        let is_decoded = context.provenance.format != crate::decode::Format::Json;
        state.memory_limit = *memory_limit >> u32::from(is_decoded);
        tape.memory_limit = state.memory_limit;
        tape.folds_keys = context.provenance.decimal.is_some();
        let read = match program.input_kind {
            _ if *lacks_session => Err(sessionless()),
            _ if let Input::Row(row, _) = input => Ok(arena.alloc(row.document()).at(0)),
            InputKind::Values | InputKind::Lists => {
                exec::read(message, tape, arena, &mut state.warnings)
            }
            _ if program.aggregate.is_some() && context.offset.is_none() => Err(unstaged()),
            input_kind => {
                exec::read_whole(message.bytes(), input_kind, tape, arena, &mut state.warnings)
            }
        };
        let (records, cells, shares, messages) = match read {
            Ok(json) => Run::new(
                program,
                message.bytes(),
                json,
                context,
                [arena, &lists[0], &lists[1]],
                found,
                state,
            )
            .finish(),
            Err(reject) => {
                let reject = crate::decode::with_likely_format(reject, message.bytes());
                if let Some(steps) = &mut state.trace {
                    steps.push(Step::Rejected(reject.clone()));
                }
                state.rejects.push(reject);
                state.rowless.rejected = 1;
                ([Record::REJECT].as_slice(), [].as_slice(), [].as_slice(), 1)
            }
        };
        if !state.excluded.is_empty() {
            state.assign_rejects();
        }
        state.findings.end_message(program, context.topic, &mut state.warnings);
        Outcomes {
            records: records.iter(),
            cells,
            cells_taken: 0,
            rejects: state.rejects.iter(),
            routes: &state.routes.all,
            layouts: &state.layouts.all,
            warnings: &state.warnings,
            skips: &state.skips,
            rowless: &state.rowless,
            steps: state.trace.as_deref().unwrap_or_default(),
            untimely: state.untimely,
            shares,
            messages,
            bytes: state.row_bytes(records.len(), cells.len()),
        }
    }
}

#[cold]
fn unstaged() -> Reject {
    let help = "push each message into the plan's `stage()`, and map what that gives";
    Reject::new(Code::BadAttribute, "the policy aggregates, which a mapper alone cannot do", help)
}

#[cold]
fn sessionless() -> Reject {
    let message = "the policy remembers or rolls up, which a mapper alone cannot do";
    Reject::new(Code::BadAttribute, message, "push each message into the plan's `session()`")
}

impl fmt::Debug for Mapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mapper").finish_non_exhaustive()
    }
}

/// The rows and rejects of one message, in order.
#[must_use = "a message's rows and rejects are lost unless they are read"]
#[derive(Clone)]
pub struct Outcomes<'a> {
    records: std::slice::Iter<'a, Record<'a>>,
    cells: &'a [Value<'a>],
    cells_taken: usize,
    rejects: std::slice::Iter<'a, Reject>,
    routes: &'a [Arc<Route>],
    layouts: &'a [Arc<Layout>],
    warnings: &'a [Diagnostic],
    pub(crate) skips: &'a Skips,
    pub(crate) rowless: &'a Rowless,
    pub(crate) steps: &'a [Step],
    untimely: Untimely,
    shares: &'a [Share<'a>],
    pub(crate) messages: u32,
    bytes: usize,
}

impl<'a> Outcomes<'a> {
    pub(crate) fn with_warnings(self, warnings: &'a [Diagnostic]) -> Self {
        Self { warnings, ..self }
    }

    /// Those of a window, which is no message.
    pub(crate) fn of_window(row: &'a Result<Row<'a>, Reject>) -> Self {
        let (record, cells, routes, layouts, rejects): (_, &[_], &[_], &[_], &[_]) = match row {
            Ok(row) => (
                row.record,
                row.values,
                slice::from_ref(row.route),
                slice::from_ref(row.layout),
                &[],
            ),
            Err(reject) => (&Record::REJECT, &[], &[], &[], slice::from_ref(reject)),
        };
        Self {
            records: slice::from_ref(record).iter(),
            cells,
            rejects: rejects.iter(),
            routes,
            layouts,
            ..Self::none()
        }
    }

    fn none() -> Self {
        Self {
            records: [].iter(),
            cells: &[],
            cells_taken: 0,
            rejects: [].iter(),
            routes: &[],
            layouts: &[],
            warnings: &[],
            skips: &Rowless::NONE.skipped,
            rowless: &Rowless::NONE,
            steps: &[],
            untimely: Untimely::default(),
            shares: &[],
            messages: 0,
            bytes: 0,
        }
    }

    /// What its rows give to rollups, those that are not emitted too. They need a look only where the
    /// session's windows are [detached](crate::Session::detach_windows).
    #[inline]
    pub fn contributions(
        &self,
    ) -> impl ExactSizeIterator<Item = Contribution<'a>> + Clone + use<'a> {
        let Self { shares, routes, layouts, .. } = *self;
        shares.iter().map(move |share| Contribution {
            share,
            route: &routes[share.route as usize],
            layouts,
        })
    }

    /// Those of its rows that left the memory of their series alone.
    #[inline]
    pub fn untimely(&self) -> &Untimely {
        &self.untimely
    }

    /// Warnings about this message. One about a set of keys may be given only when it is first
    /// seen.
    pub fn warnings(&self) -> &'a [Diagnostic] {
        self.warnings
    }

    /// How many rows were left out on purpose: by a condition, a script or a topic, or for having
    /// nothing in them.
    pub fn skipped(&self) -> u64 {
        self.skips.total()
    }

    /// The same, by reason.
    #[inline]
    pub fn skips(&self) -> &'a Skips {
        self.skips
    }

    /// Those of its [`messages`](Self::messages) that gave no row.
    #[inline]
    pub fn rowless(&self) -> &'a Rowless {
        self.rowless
    }

    /// How many messages the text held: a list is as many as its elements.
    #[inline]
    pub fn messages(&self) -> u32 {
        self.messages
    }

    /// About how much memory its rows and rejects take on their way into a store.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What a mapper that traces did.
    pub fn steps(&self) -> &'a [Step] {
        self.steps
    }
}

impl<'a> Iterator for Outcomes<'a> {
    type Item = Result<Row<'a>, Reject>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let record = self.records.next()?;
        if record.cells_end == Record::REJECT.cells_end {
            return self.rejects.next().cloned().map(Err);
        }
        let values = &self.cells[self.cells_taken..record.cells_end];
        self.cells_taken = record.cells_end;
        let route = &self.routes[record.route as usize];
        let layout = &self.layouts[record.layout as usize];
        Some(Ok(Row { route, layout, values, record }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.records.size_hint()
    }
}

impl fmt::Debug for Outcomes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
