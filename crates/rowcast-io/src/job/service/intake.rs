//! Puts what has arrived into the spool, unless it is a request that came before.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;

use crate::model::{Answer, Message, Receipt, Result, Tag};
use crate::source::deliveries::Deliveries;
use crate::source::http;
use crate::source::spool::Spool;
use crate::system::locked;
use crate::system::metrics::Metrics;

/// A request is answered from the spool if its rows take longer than this.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Intake {
    pub spool: Arc<Spool>,
    pub deliveries: Deliveries,
    pub metrics: Arc<Metrics>,
    /// The one destination is SQLite, so a client can read its rows as soon as it has its reply.
    pub waits_for_rows: bool,
}

type Reply = Arc<Mutex<Receipt>>;

impl Intake {
    pub fn append(&mut self, arrived: Vec<Message>) -> Result<()> {
        let mut messages = Vec::with_capacity(arrived.len());
        let mut answered = HashMap::default();
        // For each request with no key: its sender's receipt, and that of the destination.
        let mut replies = Vec::<(Reply, Reply)>::new();
        let mut has_requests = false;
        for mut message in arrived {
            if let Some(reply) = message.reply.take() {
                has_requests = true;
                let is_refused = locked(&reply).is_too_large;
                if is_refused || self.is_repeat(&mut message, &mut locked(&reply), &mut answered)? {
                    continue;
                } else if self.waits_for_rows && message.tag.is_none() {
                    replies.push((reply, Arc::clone(message.reply.insert(Reply::default()))));
                }
            }
            messages.push(message);
        }
        let end = self.spool.append(&messages, true)?;
        self.deliveries.add(&messages, end);
        if has_requests
            && self.waits_for_rows
            && !messages.is_empty()
            && self.spool.wait_until_stored(end, PATIENCE)
        {
            // Only the destination knows of the rows that it refuses.
            for (reply, stored) in replies {
                *locked(&reply) = std::mem::take(&mut locked(&stored));
            }
        }
        Ok(())
    }

    /// Settles the answer of a request that has a key. `answered` has those that are not spooled yet.
    fn is_repeat(
        &mut self,
        message: &mut Message,
        receipt: &mut Receipt,
        answered: &mut HashMap<u128, (u64, Answer)>,
    ) -> Result<bool> {
        let Some(Tag::Request { key, body, answer }) = &mut message.tag else { return Ok(false) };
        let first = match answered.get(key) {
            Some(first) => Some(first.clone()),
            None => self.deliveries.request(*key)?.map(|first| (first.body, first.answer)),
        };
        let Some((first_body, first_answer)) = first else {
            let new = answer.insert(http::answer_to(receipt));
            answered.insert(*key, (*body, new.clone()));
            receipt.answer = Some(new.clone());
            return Ok(false);
        };
        receipt.answer = Some(if first_body == *body {
            self.metrics.repeats.get_or_create(&vec![("source", "http".to_owned())]).inc();
            first_answer
        } else {
            http::key_is_taken(&self.metrics)
        });
        Ok(true)
    }
}
