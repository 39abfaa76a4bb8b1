//! Looks at a broker's messages, and leaves no trace there.

use rowcast::Plan;
use rowcast::decode::{Format, Recorded};

use super::{Service, Sources};
use crate::model::{Content, Error, Result};
use crate::source::mqtt::{Broker, Filter};
use crate::source::{Next, Source};

/// A service needs a plan, though this one maps nothing.
const UNUSED: &str =
    r#"{"mapping": {"id": "any", "dbms": "any", "table": "any", "schema": {"*": {"type": "*"}}}}"#;

/// Listens with a session of its own, which ends with it. It subscribes at QoS 0, so it acknowledges nothing.
pub struct Listener(Service);

impl Listener {
    /// Connects, also after the link has dropped, and gives `each` every message, on a thread of its own.
    ///
    /// # Errors
    /// If its certificates cannot be read.
    pub fn start(
        broker: Broker,
        filters: &[String],
        mut each: impl FnMut(Recorded) + Send + 'static,
    ) -> Result<Self> {
        let filters = Filter::uncovered(
            filters.iter().map(|topic| Filter { topic: topic.clone(), qos: 0 }).collect(),
        );
        let sources = Sources {
            brokers: vec![(Broker { client_id: None, ..broker }, filters)],
            ..Sources::default()
        };
        let plan =
            Plan::compile(UNUSED).map_err(|_| Error::bug("a built-in policy does not compile"))?;
        let mut service = Service::new(plan.into(), &sources);
        let mut inbox = service.listen(sources, None, None)?;
        service.threads.essential(move || {
            loop {
                match inbox.next()? {
                    Next::Chunk(chunk) => {
                        for message in chunk
                            .messages
                            .iter()
                            .filter(|it| matches!(it.content, Content::Payload(_)))
                        {
                            each(Recorded::of(
                                &message.bytes,
                                Format::Mqtt.into(),
                                &message.context(),
                            ));
                        }
                        inbox.ack(&[]);
                    }
                    Next::Idle => {}
                    _ => return Ok(None),
                }
            }
        })?;
        Ok(Self(service))
    }

    /// Whether it is subscribed now.
    pub fn is_connected(&self) -> bool {
        self.0.metrics.problems().is_empty()
    }

    /// Why its last try to connect has failed, while it tries again.
    pub fn failure(&self) -> Option<String> {
        self.0.metrics.source_failure()
    }

    /// Whether the broker has refused it. [`stop`](Self::stop) gives the reason.
    pub fn has_ended(&self) -> bool {
        self.0.has_ended()
    }

    /// Disconnects.
    ///
    /// # Errors
    /// If the broker had refused it.
    pub fn stop(self) -> Result<()> {
        self.0.stop().map(drop)
    }
}
