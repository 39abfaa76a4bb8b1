//! Listens to all that a broker carries.

use std::sync::Arc;

use rowcast::decode::Recorded;
use rowcast_io::Error;
use rowcast_io::live::{Broker, Listener};

/// `#` takes no topic that starts with `$`.
const RESERVED: [&str; 2] = ["$aws/things/+/shadow/#", "$aws/sitewise/#"];

/// One or two [`Listener`]s. A broker may refuse reserved topics, or drop whoever asks for them, so those have
/// their own, whose failures do not count.
pub struct Lookout {
    /// That of the filters which were asked for.
    pub listener: Listener,
    reserved: Option<Listener>,
    waiting: Option<Box<dyn FnOnce() -> Option<Listener> + Send>>,
}

impl Lookout {
    /// With no filters, it takes every topic.
    ///
    /// # Errors
    /// If the broker's certificates cannot be read.
    pub fn start(
        broker: Broker,
        filters: &[String],
        each: impl Fn(Recorded) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let each = Arc::new(each);
        let listen = move |filters: &[String]| {
            let each = Arc::clone(&each);
            Listener::start(broker.clone(), filters, move |message| each(message))
        };
        if !filters.is_empty() {
            return Ok(Self { listener: listen(filters)?, reserved: None, waiting: None });
        }
        let listener = listen(&["#".to_owned()])?;
        let waiting = Box::new(move || listen(&RESERVED.map(str::to_owned)).ok());
        Ok(Self { listener, reserved: None, waiting: Some(waiting) })
    }

    /// Whether it hears all that it will. The reserved topics are asked for once the broker has let it in.
    pub fn is_listening(&mut self) -> bool {
        if !self.listener.is_connected() {
            return false;
        }
        if let Some(start) = self.waiting.take() {
            self.reserved = start();
        }
        self.reserved.take_if(|reserved| reserved.has_ended() || reserved.failure().is_some());
        self.reserved.as_ref().is_none_or(Listener::is_connected)
    }

    /// Disconnects.
    ///
    /// # Errors
    /// If the broker had refused it.
    pub fn stop(self) -> Result<(), Error> {
        self.listener.stop()
    }
}
