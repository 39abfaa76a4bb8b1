//! Keeps a session's filters in line with those that are wanted.

use bytes::Bytes;

use super::connection::Connection;
use super::overlap::{self, Ranked};
use super::session::Subscriptions;
use super::wire::{self, Publish, Version};
use super::{Disconnect, Filter, Subscriber};

/// Some SUBSCRIBEs.
pub(super) struct Request {
    /// The filters of each, and their codes once those have come. A packet's id is its place, from 1.
    packets: Vec<(Vec<Filter>, Option<Bytes>)>,
    /// All that the session has then.
    wanted: Vec<Filter>,
}

impl Request {
    /// Takes a SUBACK, and tells whether it was the last.
    pub fn answer(&mut self, id: u16, codes: Bytes) -> bool {
        if let Some((_, answer)) = self.packets.get_mut(usize::from(id).wrapping_sub(1)) {
            *answer = Some(codes);
        }
        self.packets.iter().all(|(_, answer)| answer.is_some())
    }
}

impl Subscriber {
    pub(super) fn remember(&mut self, change: impl FnOnce(&mut Subscriptions)) {
        if let Err(error) = self.session.remember(change) {
            error.warn(error.fix().unwrap_or_default());
        }
    }

    /// Gives the request whose SUBACK is now awaited.
    pub(super) async fn subscribe(
        &mut self,
        connection: &mut Connection,
    ) -> Result<Option<Request>, Disconnect> {
        let given = self.filters.borrow_and_update().clone();
        let arrange = if connection.has_identifiers { overlap::ranked } else { overlap::widened };
        let ranked = arrange(given.clone());
        let wanted: Vec<_> = ranked.iter().map(|(filter, _)| filter.clone()).collect();
        self.is_widened =
            wanted.iter().any(|filter| given.iter().all(|own| own.topic != filter.topic));
        let outranks =
            |filter: &Filter| ranked.iter().any(|(_, before)| before.contains(&filter.topic));
        let identifier = |one: &Ranked| {
            (!one.1.is_empty() || outranks(&one.0)).then(|| overlap::identifier(one))
        };
        let had = self.session.subscriptions.clone();
        let is_granted = |filter: &Filter| had.granted.contains(&filter.topic);
        let is_new =
            |filter: &&Filter| !had.is_sure || !is_granted(filter) || !had.filters.contains(filter);
        // Only MQTT 5 can subscribe again without getting the retained messages again.
        let is_v5 = connection.version == Version::V5;
        let asked: Vec<_> = ranked.iter().filter(|(filter, _)| is_v5 || is_new(&filter)).collect();
        let brings_retained = asked.iter().any(|(filter, _)| !is_v5 || !is_granted(filter));
        let is_dropped = |filter: &&Filter| wanted.iter().all(|other| other.topic != filter.topic);
        let dropped: Vec<_> = had.filters.iter().filter(is_dropped).cloned().collect();
        self.remember(|subscriptions| {
            subscriptions.filters = [wanted.as_slice(), &dropped].concat();
            subscriptions.is_sure &= had.filters == wanted;
            for one in ranked.iter().filter(|(_, before)| !before.is_empty()) {
                subscriptions
                    .outranked_by
                    .entry(overlap::identifier(one))
                    .or_insert_with(|| one.1.clone());
            }
            if brings_retained {
                subscriptions.earlier.clone_from(&had.granted);
            }
        });
        // In one write, so that the broker has no time to send a message for both or for neither.
        let mut packets = Vec::new();
        let mut request = Request { packets: Vec::new(), wanted: wanted.clone() };
        let alike = asked.chunk_by(|a, b| identifier(a) == identifier(b));
        for (part, id) in alike.flat_map(|alike| alike.chunks(wire::MOST_FILTERS)).zip(1..=u16::MAX)
        {
            let filters: Vec<_> = part.iter().map(|(filter, _)| filter.clone()).collect();
            packets.extend(wire::subscribe(connection.version, id, &filters, identifier(part[0])));
            request.packets.push((filters, None));
        }
        if !dropped.is_empty() {
            let topics: Vec<_> = dropped.iter().map(|filter| filter.topic.as_str()).collect();
            packets.extend(wire::unsubscribe(connection.version, &topics));
        }
        connection.send(&packets).await?;
        if request.packets.is_empty() {
            self.subscribed(request).map(|()| None)
        } else {
            Ok(Some(request))
        }
    }

    /// Takes a request that is answered.
    pub(super) fn subscribed(&mut self, request: Request) -> Result<(), Disconnect> {
        let Request { packets, wanted } = request;
        let help = "check the broker's access rules; it is tried again";
        let mut refusal = None;
        let mut granted = self.session.subscriptions.granted.clone();
        let answers =
            packets.iter().flat_map(|(filters, codes)| filters.iter().zip(codes.iter().flatten()));
        for (Filter { topic, qos }, &code) in answers {
            if code > 2 {
                granted.remove(topic);
                refusal = Some(format!("it refuses `{topic}`: {}", wire::reason(code)));
            } else if granted.insert(topic.clone()) && code < *qos {
                let reason = format!("it grants only QoS 0 for `{topic}`");
                self.warn(&reason, "messages are read, but a restart may lose some");
            }
        }
        match &refusal {
            Some(reason) if !self.session.is_persistent() => {
                return Err(Disconnect::Permanent(
                    reason.clone(),
                    "check the broker's access rules",
                ));
            }
            Some(reason) if refusal != self.refusal => self.warn(reason, help),
            None if self.refusal.is_some() => tracing::info!("subscribed at {}", self.broker),
            _ => {}
        }
        let problem = refusal.as_ref().map(|reason| self.failure(reason, help).to_string());
        self.outlet.metrics.set_failure(&format!("the filters of {}", self.source), problem);
        self.refusal = refusal;

        granted.retain(|topic| wanted.iter().any(|filter| filter.topic == *topic));
        let ranked = overlap::ranked(wanted.clone());
        self.remember(|subscriptions| {
            // A filter that is refused brings no copy.
            for one in ranked.iter().filter(|(_, before)| !before.is_empty()) {
                let before = one.1.iter().filter(|topic| granted.contains(*topic)).cloned();
                subscriptions.outranked_by.insert(overlap::identifier(one), before.collect());
            }
            subscriptions.filters = wanted;
            subscriptions.granted = granted;
            subscriptions.is_sure = true;
        });
        self.note_ready();
        Ok(())
    }

    /// Drops every filter. The UNSUBACK is then awaited.
    pub(super) async fn unsubscribe_all(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), Disconnect> {
        let mut filters = self.filters.borrow().clone();
        filters.extend(self.session.subscriptions.filters.clone());
        self.remember(|subscriptions| subscriptions.granted.clear());
        let topics: Vec<_> = filters.iter().map(|filter| filter.topic.as_str()).collect();
        connection.send(&wire::unsubscribe(connection.version, &topics)).await
    }

    /// Whether only a widened filter has brought it.
    pub(super) fn is_unwanted(&self, publish: &Publish) -> bool {
        let brings = |filter: &Filter| {
            overlap::brings(&filter.topic, &String::from_utf8_lossy(&publish.topic))
        };
        self.is_widened
            && !self.filters.borrow().iter().any(brings)
            && self.session.subscriptions.filters.iter().any(brings)
    }

    /// Whether another filter brings it too, or has brought it as a retained message already.
    pub(super) fn is_covered(&self, publish: &Publish) -> bool {
        let before =
            publish.identifier.and_then(|id| self.session.subscriptions.outranked_by.get(&id));
        let brings =
            |filter: &String| overlap::brings(filter, &String::from_utf8_lossy(&publish.topic));
        if before.is_some_and(|before| before.iter().any(brings)) {
            return true;
        }
        let covers = |filter: &String| !filter.starts_with("$share/") && brings(filter);
        publish.is_retained && self.session.subscriptions.earlier.iter().any(covers)
    }
}
