//! Keeps a session's filters in line with those that are wanted.

use super::connection::Connection;
use super::session::Subscriptions;
use super::wire::{self, Publish, Version};
use super::{Disconnect, Filter, Subscriber};

/// A SUBSCRIBE.
pub(super) struct Request {
    asked: Vec<Filter>,
    /// All that the session has then.
    wanted: Vec<Filter>,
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
        let wanted = self.filters.borrow_and_update().clone();
        let had = self.session.subscriptions.clone();
        let is_granted = |filter: &Filter| had.granted.contains(&filter.topic);
        let is_new =
            |filter: &&Filter| !had.is_sure || !is_granted(filter) || !had.filters.contains(filter);
        // Only MQTT 5 can subscribe again without getting the retained messages again.
        let is_v5 = connection.version == Version::V5;
        let asked: Vec<_> =
            wanted.iter().filter(|filter| is_v5 || is_new(filter)).cloned().collect();
        let brings_retained = asked.iter().any(|filter| !is_v5 || !is_granted(filter));
        let is_dropped = |filter: &&Filter| wanted.iter().all(|other| other.topic != filter.topic);
        let dropped: Vec<_> = had.filters.iter().filter(is_dropped).cloned().collect();
        self.remember(|subscriptions| {
            subscriptions.filters = [wanted.as_slice(), &dropped].concat();
            subscriptions.is_sure &= had.filters == wanted;
            if brings_retained {
                subscriptions.earlier.clone_from(&had.granted);
            }
        });
        // In one write, so that the broker has no time to send a message for both or for neither.
        let mut packets = Vec::new();
        if !asked.is_empty() {
            packets = wire::subscribe(connection.version, &asked);
        }
        if !dropped.is_empty() {
            let topics: Vec<_> = dropped.iter().map(|filter| filter.topic.as_str()).collect();
            packets.extend(wire::unsubscribe(connection.version, &topics));
        }
        connection.send(&packets).await?;
        let request = Request { asked, wanted };
        if request.asked.is_empty() {
            self.subscribed(request, &[]).map(|()| None)
        } else {
            Ok(Some(request))
        }
    }

    /// Takes the codes of a SUBACK.
    pub(super) fn subscribed(&mut self, request: Request, codes: &[u8]) -> Result<(), Disconnect> {
        let Request { asked, wanted } = request;
        let help = "check the broker's access rules; it is tried again";
        let mut refusal = None;
        let mut granted = self.session.subscriptions.granted.clone();
        for (Filter { topic, qos }, &code) in asked.iter().zip(codes) {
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
        self.remember(|subscriptions| {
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

    /// Whether it is a retained message that an earlier filter has brought already.
    pub(super) fn is_covered(&self, publish: &Publish) -> bool {
        let covers = |filter: &String| {
            !filter.starts_with("$share/")
                && rowcast::topic_matches(filter, &String::from_utf8_lossy(&publish.topic))
        };
        publish.is_retained && self.session.subscriptions.earlier.iter().any(covers)
    }
}
