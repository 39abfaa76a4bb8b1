//! What a service remembers of the messages that it has taken, so that a repeat stores nothing.
//!
//! Each message's [`Tag`] is in its record in the spool, and so is durable exactly when the message is.
//! Now and then they are saved apart, and only then may the spool drop those records.

mod filter;
mod keys;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};

pub(crate) use keys::{FOLDER as KEYS_FOLDER, Request};

use super::spool::{SEGMENT_BYTES, Spool};
use crate::model::{Error, Message, Packet, Result, Tag};
use crate::system::disk;
use keys::{Flush, Keys, Run};

/// It is named like the files of MQTT sessions, and moves with them.
const FILE: &str = "_rowcast.session-packets";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Checkpoint {
    /// In the spool.
    offset: Option<u64>,
    /// By session, in order, the packets that its broker may send again.
    unconfirmed: BTreeMap<u64, VecDeque<Packet>>,
}

pub(crate) struct Deliveries {
    path: PathBuf,
    spool: Arc<Spool>,
    current: Checkpoint,
    keys: Keys,
    /// The offset at which saving was last begun.
    attempted: u64,
    /// Whether a message with a tag may have come since the last save.
    is_dirty: bool,
    saving: Option<JoinHandle<Result<Option<Run>>>>,
}

impl Deliveries {
    pub fn open(home: &Path, spool: &Arc<Spool>) -> Result<Self> {
        let path = home.join(FILE);
        // If it is damaged, the spool has the latest packets, which are those that matter.
        let saved = disk::read_text(&path)?.and_then(|text| serde_json::from_str(&text).ok());
        let mut deliveries = Self {
            path,
            spool: Arc::clone(spool),
            current: saved.unwrap_or_default(),
            keys: Keys::open(home)?,
            attempted: 0,
            is_dirty: false,
            saving: None,
        };
        let (start, end) =
            spool.scan(deliveries.current.offset, |message| deliveries.apply(&message))?;
        deliveries.attempted = start;
        deliveries.current.offset = Some(end);
        Ok(deliveries)
    }

    pub fn unconfirmed(&self, session: u64) -> VecDeque<Packet> {
        self.current.unconfirmed.get(&session).cloned().unwrap_or_default()
    }

    /// The request that had a key in the last 24 hours.
    pub fn request(&mut self, key: u128) -> Result<Option<Request>> {
        self.keys.get(key)
    }

    fn apply(&mut self, message: &Message) {
        match &message.tag {
            Some(Tag::Mqtt { session, packet, unconfirmed }) => {
                let packets = self.current.unconfirmed.entry(*session).or_default();
                packets.drain(..packets.len().saturating_sub((*unconfirmed).into()));
                packets.extend(packet);
            }
            Some(Tag::Request { key, body, answer: Some(answer) }) => {
                let received = message.received.as_micros();
                self.keys.insert(*key, Request { body: *body, received, answer: answer.clone() });
            }
            _ => return,
        }
        self.is_dirty = true;
    }

    /// Takes in messages that the spool now has, before the offset `end`.
    pub fn add(&mut self, messages: &[Message], end: u64) {
        for message in messages {
            self.apply(message);
        }
        self.current.offset = Some(end);
        if self.saving.as_ref().is_some_and(JoinHandle::is_finished) {
            self.wait();
        }
        if self.saving.is_none() && (!self.is_dirty || end - self.attempted >= SEGMENT_BYTES) {
            self.begin_saving();
        }
    }

    fn begin_saving(&mut self) {
        self.attempted = self.current.offset.unwrap_or_default();
        if !std::mem::take(&mut self.is_dirty) {
            return self.spool.pin(self.attempted);
        }
        let flush = self.keys.freeze();
        let checkpoint = self.current.clone();
        let path = self.path.clone();
        let spool = Arc::clone(&self.spool);
        match std::thread::Builder::new().spawn(move || save(flush, &checkpoint, &path, &spool)) {
            Ok(saving) => self.saving = Some(saving),
            Err(error) => self.finish(Err(Error::no_thread(error))),
        }
    }

    fn finish(&mut self, saved: Result<Option<Run>>) {
        if let Err(error) = self.keys.thaw(saved) {
            self.is_dirty = true;
            error.warn("it is tried again, and the spool keeps more meanwhile");
        }
    }

    fn wait(&mut self) {
        if let Some(saving) = self.saving.take() {
            self.finish(saving.join().unwrap_or_else(|_| Err(Error::thread_died())));
        }
    }

    /// Saves all, so that the spool can be removed.
    pub fn close(&mut self) {
        self.wait();
        self.begin_saving();
        self.wait();
        self.keys.finish_merge();
    }
}

fn save(flush: Flush, checkpoint: &Checkpoint, path: &Path, spool: &Spool) -> Result<Option<Run>> {
    let run = flush.write()?;
    disk::write_durably(path, &serde_json::to_vec(checkpoint).unwrap_or_default())?;
    spool.pin(checkpoint.offset.unwrap_or_default());
    Ok(run)
}
