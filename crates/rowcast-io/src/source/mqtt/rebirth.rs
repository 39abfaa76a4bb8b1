//! Asks Sparkplug nodes for their births, which is all that rowcast ever publishes.

use std::time::Duration;

use foldhash::HashMap;
use rowcast::decode::rebirth_command;
use rowcast::text::shorten;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::time::Instant;

use super::wire::{self, Version};
use crate::system::now;

const INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Rebirths {
    /// The command topics of the nodes that the drivers want a birth of.
    wanted: Receiver<String>,
    asked: HashMap<String, Instant>,
}

impl Rebirths {
    pub fn new(wanted: Receiver<String>) -> Self {
        Self { wanted, asked: HashMap::default() }
    }

    /// The packets that are due.
    pub(super) fn packets(&mut self, version: Version) -> Vec<u8> {
        self.asked.retain(|_, when| when.elapsed() < INTERVAL);
        let mut packets = Vec::new();
        loop {
            let topic = match self.wanted.try_recv() {
                Ok(topic) => topic,
                // A node that was missed is wanted again with its next message.
                Err(TryRecvError::Lagged(_)) => continue,
                Err(_) => return packets,
            };
            // A request's topic can be any text, and a broker hangs up on one that is no topic name.
            let is_name = topic.len() <= u16::MAX.into()
                && !topic.contains(|c: char| "+#".contains(c) || c.is_control());
            if is_name && !self.asked.contains_key(&topic) {
                tracing::info!("asking for a birth on {}", shorten(&topic));
                packets.extend(wire::publish(version, &topic, &rebirth_command(now())));
                self.asked.insert(topic, Instant::now());
            }
        }
    }
}
