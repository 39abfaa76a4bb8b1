//! The messages that were taken, and whose PUBACK is not known to have reached the broker.
//!
//! A resumed session is sent its unacknowledged messages again, in order and with DUP set. Those are
//! the last few that were taken, and then any that were lost on the way. So the repeats end at the
//! first message that is not one.

use std::collections::VecDeque;

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::wire::{MOST_IN_FLIGHT, Publish};
use crate::model::Packet;

/// Messages are numbered in the order in which they were taken.
#[derive(Default)]
pub(super) struct InFlight {
    packets: VecDeque<Packet>,
    /// The number of the first of those.
    first: u64,
    numbers: HashMap<u16, u64>,
    /// No PUBACK has been sent from this number on, so the broker is sure to repeat those.
    acknowledged: u64,
    resumption: Resumption,
}

#[derive(Default)]
enum Resumption {
    #[default]
    Over,
    /// No message has come yet.
    Awaited,
    /// Packets have their first ids. Those before this number have come again.
    ById(u64),
    /// The broker numbers packets anew, so the repeats must be a run of hashes that ends with the last
    /// one. Until that is sure, they are held. It may start at any of these places.
    ByHash { starts: Vec<usize>, held: Vec<(Publish, Packet)> },
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// With how many before it are unconfirmed.
    New(Packet, u16),
    Repeat,
}

/// A message, what it is, and the number after its own.
pub(super) type Judged = (Publish, Verdict, u64);

impl InFlight {
    pub fn new(packets: VecDeque<Packet>) -> Self {
        let numbers = packets.iter().map(|(id, _)| *id).zip(0..).collect();
        Self { acknowledged: packets.len() as u64, packets, numbers, ..Self::default() }
    }

    pub fn len(&self) -> u16 {
        self.packets.len() as u16
    }

    fn end(&self) -> u64 {
        self.first + self.packets.len() as u64
    }

    /// Begins a connection.
    pub fn resume(&mut self, has_session: bool) {
        if !has_session {
            self.forget(self.end());
        }
        self.resumption = Resumption::Awaited;
    }

    /// Notes that the PUBACKs before this number are about to be sent.
    pub fn acknowledge(&mut self, through: u64) {
        self.acknowledged = self.acknowledged.max(through);
    }

    /// Notes that the broker has the PUBACKs before this number.
    pub fn forget(&mut self, through: u64) {
        while self.first < through
            && let Some((id, _)) = self.packets.pop_front()
        {
            if self.numbers.get(&id) == Some(&self.first) {
                self.numbers.remove(&id);
            }
            self.first += 1;
        }
    }

    pub fn holds_messages(&self) -> bool {
        matches!(self.resumption, Resumption::ByHash { .. })
    }

    /// Takes a message at QoS 1. It is judged at once, or with some that follow.
    pub fn admit(&mut self, id: u16, publish: Publish, out: &mut Vec<Judged>) {
        let packet = (
            id,
            XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(&publish.topic), &publish.payload),
        );
        if publish.is_dup && matches!(self.resumption, Resumption::Awaited) {
            self.resumption = self.how_it_resumes(packet);
        }
        match &mut self.resumption {
            Resumption::ById(next) if publish.is_dup => {
                let passed = next.saturating_sub(self.first) as usize;
                // One that has expired meanwhile is left out.
                if let Some(gap) = self.packets.iter().skip(passed).position(|old| *old == packet) {
                    *next = self.first + (passed + gap) as u64 + 1;
                    return out.push((publish, Verdict::Repeat, *next));
                }
            }
            Resumption::ByHash { starts, held } if publish.is_dup => {
                let hash_at = |start: &usize| self.packets.get(start + held.len()).map(|old| old.1);
                starts.retain(|start| hash_at(start) == Some(packet.1));
                held.push((publish, packet));
                // The first run that is whole is the shortest, and so drops least.
                match starts.last().filter(|&start| start + held.len() == self.packets.len()) {
                    Some(&start) => self.drop_held(start, out),
                    None if starts.is_empty() => self.end_resumption(out),
                    None => {}
                }
                return;
            }
            _ => {}
        }
        self.end_resumption(out);
        self.take(publish, packet, out);
    }

    fn how_it_resumes(&self, packet: Packet) -> Resumption {
        if let Some(place) = self.packets.iter().rposition(|old| *old == packet) {
            return Resumption::ById(self.first + place as u64);
        }
        let is_numbered_anew =
            packet.0 == 1 && self.packets.back().is_some_and(|last| last.0 < u16::MAX);
        if !is_numbered_anew {
            return Resumption::Awaited;
        }
        let latest = self.acknowledged.saturating_sub(self.first) as usize;
        Resumption::ByHash { starts: (0..=latest).collect(), held: Vec::new() }
    }

    fn drop_held(&mut self, start: usize, out: &mut Vec<Judged>) {
        let Resumption::ByHash { held, .. } = std::mem::take(&mut self.resumption) else { return };
        // Their old ids mean nothing now.
        self.numbers.clear();
        for ((publish, packet), place) in held.into_iter().zip(start..) {
            self.packets[place] = packet;
            out.push((publish, Verdict::Repeat, self.first + place as u64 + 1));
        }
    }

    /// Notes that no more repeats will come. Any messages that are held are new.
    pub fn end_resumption(&mut self, out: &mut Vec<Judged>) {
        let held = match std::mem::take(&mut self.resumption) {
            Resumption::Over | Resumption::ById(_) => return,
            Resumption::Awaited => Vec::new(),
            Resumption::ByHash { held, .. } => held,
        };
        self.forget(self.end());
        for (publish, packet) in held {
            self.take(publish, packet, out);
        }
    }

    fn take(&mut self, publish: Publish, packet: Packet, out: &mut Vec<Judged>) {
        // A broker uses an id again only once it has that PUBACK, and those before.
        let reused = self.numbers.get(&packet.0).map_or(0, |number| number + 1);
        self.forget(reused.max((self.end() + 1).saturating_sub(MOST_IN_FLIGHT.into())));
        let verdict = Verdict::New(packet, self.len());
        self.numbers.insert(packet.0, self.end());
        self.packets.push_back(packet);
        out.push((publish, verdict, self.end()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a letter for each message, with ids from `first_id`. A capital has DUP set. Gives the
    /// letters that are new.
    fn send(in_flight: &mut InFlight, first_id: u16, letters: &str) -> String {
        let mut out = Vec::new();
        for (letter, id) in
            letters.bytes().zip((1..=u16::MAX).cycle().skip(usize::from(first_id) - 1))
        {
            let payload = vec![letter.to_ascii_lowercase()].into();
            let publish =
                Publish { payload, is_dup: letter.is_ascii_uppercase(), ..Publish::default() };
            in_flight.admit(id, publish, &mut out);
        }
        in_flight.end_resumption(&mut out);
        assert_eq!(out.len(), letters.len());
        let new = out.iter().filter(|(_, verdict, _)| *verdict != Verdict::Repeat);
        new.map(|(publish, ..)| char::from(publish.payload[0])).collect()
    }

    /// As after a restart, when these were taken with ids from `first_id`.
    fn resumed(first_id: u16, letters: &str) -> InFlight {
        let mut before = InFlight::default();
        assert_eq!(send(&mut before, first_id, letters), letters);
        let mut in_flight = InFlight::new(before.packets);
        in_flight.resume(true);
        in_flight
    }

    #[test]
    fn a_repeat_has_its_id_and_hash_and_dup() {
        assert_eq!(send(&mut resumed(5, "aaab"), 6, "AABBa"), "ba");
        assert_eq!(send(&mut resumed(5, "aaaa"), 9, "AA"), "aa");
        assert_eq!(send(&mut resumed(5, "ab"), 5, "ab"), "ab");
        assert_eq!(send(&mut resumed(5, "ab"), 5, "CB"), "cb");
        assert_eq!(send(&mut resumed(1, "aaa"), 1, "AAAA"), "a");
        assert_eq!(send(&mut resumed(u16::MAX - 1, "aa"), 1, "AA"), "aa");
    }

    #[test]
    fn ids_that_wrap_are_not_taken_for_repeats() {
        let flood = "a".repeat(70_000);
        let next = (70_000 % 65_535 + 1) as u16;
        assert_eq!(send(&mut resumed(1, &flood), next, &flood.to_uppercase()).len(), 70_000);
        assert_eq!(send(&mut resumed(1, &flood), next - 10, &flood.to_uppercase()).len(), 69_990);
    }

    #[test]
    fn new_numbers_are_matched_with_the_tail_and_drop_least() {
        assert_eq!(send(&mut resumed(50, "abcd"), 1, "CDEf"), "ef");
        assert_eq!(send(&mut resumed(50, "abab"), 1, "ABAB"), "ab");
        assert_eq!(send(&mut resumed(50, "abcd"), 1, "BCX"), "bcx");
        assert_eq!(send(&mut resumed(50, "abcd"), 1, "B"), "b");
        let mut unacknowledged = InFlight::default();
        send(&mut unacknowledged, 50, "aaa");
        unacknowledged.acknowledge(1);
        unacknowledged.resume(true);
        assert_eq!(send(&mut unacknowledged, 1, "AAA"), "a");
    }

    #[test]
    fn what_is_confirmed_or_of_a_lost_session_is_forgotten() {
        let mut confirmed = resumed(5, "ab");
        confirmed.forget(2);
        assert_eq!(send(&mut confirmed, 5, "AB"), "ab");
        let mut lost = resumed(5, "ab");
        lost.resume(false);
        assert_eq!(send(&mut lost, 5, "AB"), "ab");
    }
}
