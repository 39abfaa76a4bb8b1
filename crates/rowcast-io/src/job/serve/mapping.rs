//! Maps live messages, many to a batch.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use rowcast::decode::InputKind;
use rowcast::internal::{MapperExt, Reader, StageExt};
use rowcast::{Code, Context, Diagnostic, Plan, Reject, Stage, Timestamp};

use crate::error::Result;
use crate::pipeline::{Encoder, Rejected, Tally, Worker};
use crate::sink::Blobs;
use crate::source::live::{Form, Message, Routing};
use crate::source::{Envelope, Frame, FrameKind, Splitter, payload_as_json};

/// The plans that are kept for routing headers.
const ROUTED_PLANS: usize = 64;

/// What a service maps with.
pub struct Policies {
    /// For most messages.
    pub plan: Plan,
    /// Compiles the same for another dbms or table.
    #[allow(clippy::type_complexity)]
    pub routed: Box<dyn Fn(&Routing) -> std::result::Result<Plan, String> + Send + Sync>,
}

/// One message as a policy sees it. A request's body may hold many.
pub(super) struct Unit<'m> {
    pub of: &'m Message,
    pub bytes: Bytes,
    pub line: Option<u64>,
    /// Why it cannot be mapped.
    pub fault: Option<Reject>,
}

impl Unit<'_> {
    pub fn envelope(&self) -> Envelope<'_> {
        Envelope {
            payload: &self.bytes,
            topic: self.of.topic.as_deref(),
            received: self.of.received,
        }
    }
}

/// Adds the units of a message.
pub(super) fn split<'m>(
    of: &'m Message,
    input_kind: InputKind,
    reader: &mut Reader,
    units: &mut Vec<Unit<'m>>,
) {
    let unit = |bytes, line, fault| Unit { of, bytes, line, fault };
    match of.form {
        Form::Payload => {
            let mut quoted = Vec::new();
            let bytes = match std::str::from_utf8(&of.bytes)
                .map(|text| payload_as_json(text, input_kind, reader, &mut quoted))
            {
                Ok(Some(bare)) => of.bytes.slice_ref(bare.as_bytes()),
                Ok(None) => quoted.into(),
                Err(_) => of.bytes.clone(),
            };
            units.push(unit(bytes, None, None));
        }
        Form::Cut => {
            let message =
                "the message is over the size limit, and only its start is kept".to_owned();
            units.push(unit(
                of.bytes.clone(),
                None,
                Some(Reject::new(Code::TooLarge, message, "raise it with --max-message-size")),
            ));
        }
        Form::Body => {
            for Frame { range, line, kind, .. } in
                Splitter::values_of(&of.bytes, input_kind, reader)
            {
                let fault = match kind {
                    FrameKind::Fault(fault)
                        if input_kind != InputKind::Bytes || range.is_empty() =>
                    {
                        Some(Reject::new(
                            Code::InvalidJson,
                            fault.to_owned(),
                            "mend the body, and send what it lacked",
                        ))
                    }
                    _ => None,
                };
                units.push(unit(of.bytes.slice(range), Some(line), fault));
            }
        }
    }
}

/// What messages with one routing gave. A frame is a place among `units`.
pub(super) struct Stretch<'m, B> {
    pub plan: Plan,
    pub units: Vec<Unit<'m>>,
    pub batch: B,
    pub rejects: Vec<Rejected>,
    pub warnings: Vec<(u64, Diagnostic)>,
    /// For each message: where its units end, and its counts without rejects.
    pub tallies: Vec<(u32, Tally)>,
    /// The counts of windows that the clock closed.
    pub closed: Tally,
}

pub(super) struct Mapping<E> {
    pub policies: Arc<Policies>,
    pub stage: Stage,
    encoder: E,
    blobs: Option<Blobs>,
    lanes: HashMap<Routing, (Plan, Worker<E>)>,
    reader: Reader,
}

impl<E: Encoder> Mapping<E> {
    pub fn new(policies: Arc<Policies>, encoder: E, blobs: Option<Blobs>) -> Self {
        let (stage, lanes, reader) = (policies.plan.stage(), HashMap::default(), Reader::default());
        Self { policies, stage, encoder, blobs, lanes, reader }
    }

    /// Maps messages that share their routing. Then it closes the windows that are over `until`.
    pub fn map<'m>(
        &mut self,
        messages: &[&'m Message],
        until: Option<Timestamp>,
    ) -> Result<Stretch<'m, E::Batch>> {
        let Self { policies, stage, encoder, blobs, lanes, reader } = self;
        let mut routing = messages.first().map(|first| first.routing.clone()).unwrap_or_default();
        if lanes.len() > ROUTED_PLANS {
            lanes.clear();
        }
        let is_compiled = routing == Routing::default() || lanes.contains_key(&routing);
        let (plan, failure) = match (!is_compiled).then(|| (policies.routed)(&routing)) {
            Some(Ok(plan)) => (plan, None),
            other => (policies.plan.clone(), other.and_then(std::result::Result::err)),
        };
        let failure = failure.map(|why| {
            routing = Routing::default();
            Reject::new(
                Code::MissingDestination,
                format!("the policies do not compile with these headers: {why}"),
                "replay it with --dbms and --table",
            )
        });
        let (plan, worker) = lanes
            .entry(routing)
            .or_insert_with(|| (plan.clone(), Worker::new(&plan, encoder.clone(), blobs.clone())));

        let (mut units, mut tallies, input_kind) = (
            Vec::with_capacity(messages.len()),
            Vec::with_capacity(messages.len()),
            plan.input_kind(),
        );
        for message in messages {
            let first = units.len();
            split(message, input_kind, reader, &mut units);
            for (unit, index) in units[first..].iter().zip(first as u32..) {
                let (envelope, frame) = (unit.envelope(), Frame::on_line(unit.line.unwrap_or(0)));
                match unit.fault.as_ref().or(failure.as_ref()) {
                    None if !unit.bytes.is_empty() && input_kind == InputKind::Bytes => {
                        worker.staged(stage, (index, &frame), |stage, each| {
                            stage.push(envelope.payload, &envelope.context(), each)
                        })?;
                        worker.tally.messages += 1;
                    }
                    None if !unit.bytes.is_empty() => {
                        _ = worker.message(
                            envelope.payload,
                            &envelope.context(),
                            (index, &frame),
                            false,
                        )?
                    }
                    fault => worker
                        .unmappable(fault.map(|fault| (fault.clone(), envelope)), (index, &frame)),
                }
            }
            tallies.push((units.len() as u32, std::mem::take(&mut worker.tally)));
        }
        if let Some(until) = until {
            let at = (units.len() as u32, &Frame::on_line(0));
            worker.staged(stage, at, |stage, each: &mut dyn FnMut(&[u8], &Context<'_>)| {
                stage.advance(until, each)
            })?;
        }
        let (batch, rejects, warnings, closed) = worker.take()?;
        Ok(Stretch { plan: plan.clone(), units, batch, rejects, warnings, tallies, closed })
    }

    /// Whether the clock has closed a window by `until`, or would.
    pub fn is_due(&self, until: Timestamp) -> bool {
        self.stage.next_end().is_some_and(|end| end <= until)
    }

    /// Gives `each` the policy, the column and the count of what `on_error` has dealt with since the
    /// last call.
    pub fn take_on_error_counts(&mut self, mut each: impl FnMut(String, String, u64)) {
        for (_, worker) in self.lanes.values_mut() {
            worker
                .mapper
                .take_on_error_counts()
                .into_iter()
                .for_each(|own| each(own.policy, own.column, own.count));
        }
    }
}

/// The runs of messages that share their routing. With no message, one that is empty.
pub(super) fn stretches<'s, 'm>(
    messages: &'s [&'m Message],
) -> impl Iterator<Item = &'s [&'m Message]> {
    messages.chunk_by(|a, b| a.routing == b.routing).chain(messages.is_empty().then_some(messages))
}
