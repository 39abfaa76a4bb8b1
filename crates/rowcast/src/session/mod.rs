//! The one way from payloads to rows: decoders, the mapper, and all that lasts between messages.

mod stage;

use std::fmt;
use std::sync::Arc;

pub use stage::Stage;

use crate::decode::{Decoder, Document, Format, InputKind, Payload};
use crate::{Context, Diagnostic, Findings, Mapper, OnErrorCount, Outcomes, Plan, Skip, Timestamp};

/// How many mappers are kept for plans that are not in use.
const SPARE_MAPPERS: usize = 64;

/// Maps one stream of messages, with any plan and in any [`Format`].
///
/// Unless it [`is_ordered`](Self::is_ordered), several sessions can share a stream, and give the
/// same rows as one would.
///
/// ```
/// use rowcast::decode::Format;
/// use rowcast::{Context, Plan, Timestamp};
///
/// let plan = Plan::compile(r#"{"sink": {"type": "file"}, "aggregate": {"window": "1m", "fn": "sum"}}"#)?;
/// let message = r#"{"body": {"samples": [{"value": 1}, {"value": 2}]}}"#;
/// let mut session = plan.session();
/// session.push(message, Format::Json, &Context::at(Timestamp::from_micros(0)), |_| {});
///
/// // Another session goes on with the window that this one left open.
/// let saved = session.take_changes();
/// let mut next = plan.session();
/// next.restore(saved.iter().filter_map(|(key, value)| Some((*key, value.as_deref()?))))?;
/// let mut rows = 0;
/// next.finish(|mapped| rows += mapped.outcomes.count());
/// assert_eq!(rows, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    decoder: Decoder,
    mapper: Mapper,
    spare_mappers: Vec<Mapper>,
    /// Only a plan that numbers or aggregates its messages has one.
    stage: Option<Stage>,
    has_changed: bool,
    max_message_bytes: usize,
}

/// What one document gave.
#[non_exhaustive]
pub struct Mapped<'a> {
    /// What the policies were given; or the payload, if it could not be decoded.
    pub document: Document<'a>,
    /// Whether the document is a window that has closed, and not the message that was pushed.
    pub is_window: bool,
    /// Its rows and rejects.
    pub outcomes: Outcomes<'a>,
}

/// Saved state that this release cannot read.
#[derive(Debug, thiserror::Error)]
#[error("the saved `{key}` cannot be read: {cause}")]
pub struct StateError {
    key: &'static str,
    #[source]
    cause: serde_json::Error,
}

impl Session {
    /// The key of the number of messages so far, which goes on from one stream to the next.
    pub const OFFSET: &str = "offset";
    /// The key of the open windows, which belong to one stream.
    pub const WINDOWS: &str = "windows";

    pub(crate) fn new(plan: &Plan) -> Self {
        Self {
            decoder: Decoder::new(plan.input_kind()),
            mapper: plan.mapper(),
            spare_mappers: Vec::new(),
            stage: (plan.input_kind() == InputKind::Bytes).then(|| plan.stage()),
            has_changed: false,
            max_message_bytes: 0,
        }
    }

    /// Whether a message's rows depend on those before it. Only then has it any state to save.
    #[inline]
    pub fn is_ordered(&self) -> bool {
        self.stage.is_some()
    }

    /// Maps the next messages with another compilation of the same policies, such as one for
    /// another table. The state stays.
    pub fn use_plan(&mut self, plan: &Plan) {
        let is_its = |mapper: &Mapper| Arc::ptr_eq(&mapper.program, &plan.program);
        if is_its(&self.mapper) {
            return;
        }
        let spare = self.spare_mappers.iter().position(is_its);
        let mapper = spare.map_or_else(|| plan.mapper(), |place| self.spare_mappers.remove(place));
        if self.spare_mappers.len() == SPARE_MAPPERS {
            self.spare_mappers.remove(0);
        }
        self.mapper.shrink();
        self.spare_mappers.push(std::mem::replace(&mut self.mapper, mapper));
        self.mapper.set_max_message_bytes(self.max_message_bytes);
    }

    /// Lets a message and its rows take the [memory](crate::limits::memory_for) that goes with a size limit.
    pub fn set_max_message_bytes(&mut self, bytes: usize) {
        self.max_message_bytes = bytes;
        self.mapper.set_max_message_bytes(bytes);
    }

    /// Gives back the memory that a large message has taken, which otherwise waits for the next.
    pub fn shrink(&mut self) {
        self.mapper.shrink();
        self.decoder.shrink();
    }

    /// Maps a message. `each` gets any windows that it closes, and then the message's own result.
    #[inline(always)]
    pub fn push<'a>(
        &mut self,
        payload: impl Into<Payload<'a>>,
        format: Format,
        context: &Context<'a>,
        mut each: impl FnMut(Mapped<'_>),
    ) {
        let payload = payload.into();
        if format == Format::Json && self.stage.is_none() {
            each(map(&mut self.mapper, payload, context, false));
        } else {
            self.decode(payload.bytes(), format, context, &mut each);
        }
    }

    #[inline(never)]
    fn decode(&mut self, payload: &[u8], format: Format, context: &Context<'_>, each: Each<'_>) {
        let Self { decoder, mapper, stage, has_changed, .. } = self;
        let document = match decoder.decode(payload, format, context) {
            Ok(document) => document,
            Err(reject) => {
                let document = Document { text: payload, context: *context };
                let outcomes = mapper.unmapped(Some(reject), None);
                return each(Mapped { document, is_window: false, outcomes });
            }
        };
        let mut context = document.context;
        if document.text.is_empty() && format != Format::Json {
            let outcomes = mapper.unmapped(None, Some(Skip::EmptyPayload));
            return each(Mapped { document, is_window: false, outcomes });
        }
        if let Some(stage) = stage {
            *has_changed = true;
            stage.advance(context.received, windows(mapper, each));
            let now = stage::millis(context.received);
            if stage.fold(document.text, now, &mut windows(mapper, each)) {
                let outcomes = mapper.unmapped(None, None);
                return each(Mapped { document, is_window: false, outcomes });
            }
            context = stage.numbered(context);
        }
        each(map(mapper, Payload::Bytes(document.text), &context, false));
    }

    /// Maps a document that was rejected before. No window takes it, since it may be one itself.
    pub fn replay(&mut self, document: Document<'_>, mut each: impl FnMut(Mapped<'_>)) {
        self.has_changed = self.is_ordered();
        let context = match &mut self.stage {
            Some(stage) => stage.numbered(document.context),
            None => document.context,
        };
        each(map(&mut self.mapper, Payload::Bytes(document.text), &context, false));
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub fn next_tick(&self) -> Option<Timestamp> {
        self.stage.as_ref()?.first_end()
    }

    /// Closes the windows whose time is over at `now`. Call it while no message comes.
    pub fn tick(&mut self, now: impl Into<Timestamp>, mut each: impl FnMut(Mapped<'_>)) {
        if let Some(stage) = &mut self.stage {
            self.has_changed = true;
            stage.advance(now, windows(&mut self.mapper, &mut each));
        }
    }

    /// Closes all windows, as at the end of a file.
    pub fn finish(&mut self, mut each: impl FnMut(Mapped<'_>)) {
        if let Some(stage) = &mut self.stage {
            self.has_changed = true;
            stage.finish(windows(&mut self.mapper, &mut each));
        }
    }

    /// The keys of its state that have changed since the last call, each with its value, or with
    /// `None` if it is gone. Commit them with the rows that it has given.
    pub fn take_changes(&mut self) -> Vec<(&'static str, Option<String>)> {
        match &self.stage {
            Some(stage) if std::mem::take(&mut self.has_changed) => {
                vec![(Self::OFFSET, Some(stage.offset.to_string())), (Self::WINDOWS, stage.saved())]
            }
            _ => Vec::new(),
        }
    }

    /// Replaces its state by the keys and values that [`take_changes`](Self::take_changes) gave.
    ///
    /// # Errors
    /// If a value is damaged, or a newer rowcast wrote it.
    pub fn restore<'s>(
        &mut self,
        state: impl IntoIterator<Item = (&'s str, &'s str)>,
    ) -> Result<(), StateError> {
        let Some(stage) = &mut self.stage else { return Ok(()) };
        let state = std::collections::BTreeMap::from_iter(state);
        self.has_changed = false;
        stage.offset = serde_json::from_str(state.get(Self::OFFSET).unwrap_or(&"0"))
            .map_err(|cause| StateError { key: Self::OFFSET, cause })?;
        stage
            .restore(state.get(Self::WINDOWS).copied())
            .map_err(|cause| StateError { key: Self::WINDOWS, cause })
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
    let mut outcomes = mapper.run(Some(payload), context);
    if is_window {
        outcomes.messages = 0;
    }
    Mapped { document: Document { text: payload.bytes(), context: *context }, is_window, outcomes }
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
