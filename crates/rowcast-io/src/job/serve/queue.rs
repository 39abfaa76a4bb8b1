//! The parcels that wait to be made durable, in the order in which they came.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::record::Recorder;
use super::{Context, TICK};
use crate::source::live::{Message, Parcel, Verdict};

/// The messages of one commit.
const GROUP_BYTES: usize = 2 << 20;

pub(super) struct Queue {
    context: Arc<Context>,
    arrivals: Receiver<Parcel>,
    /// Those whose turn failed, or that came while it did.
    held: VecDeque<Parcel>,
    recorder: Option<Recorder>,
}

pub(super) fn messages(group: &[Parcel]) -> Vec<&Message> {
    group.iter().flat_map(|parcel| &parcel.messages).collect()
}

impl Queue {
    pub fn new(
        context: &Arc<Context>,
        arrivals: Receiver<Parcel>,
        recorder: Option<Recorder>,
    ) -> Self {
        Self { context: Arc::clone(context), arrivals, held: VecDeque::new(), recorder }
    }

    /// All that has come, up to the size of a group; nothing if none comes for a tick. `None` once
    /// the sources are gone.
    pub fn group(&mut self) -> Option<Vec<Parcel>> {
        let mut next =
            match self.held.pop_front().map_or_else(|| self.arrivals.recv_timeout(TICK), Ok) {
                Err(RecvTimeoutError::Disconnected) => return None,
                other => other.ok(),
            };
        let (mut group, mut bytes) = (Vec::new(), 0);
        while let Some(parcel) = next.take() {
            bytes += parcel.messages.iter().map(Message::memory).sum::<usize>();
            group.push(parcel);
            if bytes < GROUP_BYTES {
                next = self.held.pop_front().or_else(|| self.arrivals.try_recv().ok());
            }
        }
        Some(group)
    }

    /// `verdicts` has one for each message, or for each that awaits a reply if it `skips_others`.
    pub fn acknowledge(&mut self, group: Vec<Parcel>, verdicts: Vec<Verdict>, skips_others: bool) {
        let all = messages(&group);
        self.context.metrics.counts().queued -= all.len();
        if let Some(recorder) = &mut self.recorder {
            recorder.add(&all, &self.context);
        }
        let mut verdicts = verdicts.into_iter();
        for parcel in group {
            let own =
                if skips_others && !parcel.awaits_reply() { 0 } else { parcel.messages.len() };
            let verdict = verdicts.by_ref().take(own).last();
            parcel.acknowledge(verdict.unwrap_or_default());
        }
    }

    /// A request is refused. A broker's messages are held, unless the service stops: then the broker
    /// keeps them.
    fn is_held(&self, parcel: &Parcel) -> bool {
        let is_held = !parcel.awaits_reply() && !self.context.is_stopping();
        if !is_held {
            self.context.metrics.counts().queued -= parcel.messages.len();
        }
        is_held
    }

    /// Takes back a group of which nothing was stored.
    pub fn put_back(&mut self, mut group: Vec<Parcel>) {
        group.extend(self.held.drain(..));
        group.retain(|parcel| self.is_held(parcel));
        self.held = group.into();
    }

    /// Waits after a failure, and takes in nothing meanwhile.
    pub fn pause(&mut self, pause: Duration) {
        let until = Instant::now() + pause;
        while let Some(left) =
            until.checked_duration_since(Instant::now()).filter(|_| !self.context.is_stopping())
        {
            let parcel = self
                .arrivals
                .recv_timeout(left.min(TICK))
                .ok()
                .filter(|parcel| self.is_held(parcel));
            self.held.extend(parcel);
        }
    }
}
