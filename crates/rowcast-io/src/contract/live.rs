//! The spool of MQTT and HTTP.

use std::sync::Arc;

use rowcast::Timestamp;
use rowcast::decode::Format;

use super::{Case, Fixture, ROWS, Sequel, WINDOWS, at_each_point, drive};
use crate::model::{Content, Message};
use crate::sink::Role;
use crate::source::Start;
use crate::source::spool::{Spool, SpoolReader};

/// Messages come a second apart, long ago.
fn message((text, second): &(&'static str, i64)) -> Message {
    let received = Timestamp::from_micros(second * 1_000_000);
    Message::new(&Arc::from("test"), Content::Payload(Format::Mqtt), (*text).into(), received)
}

fn unspool<F: Fixture>(case: &Case) {
    at_each_point::<F>(case, Role::Service, &[Sequel::Retry, Sequel::Restart], |trial| {
        let open = || Spool::open(&trial.folder.join("spool"), 1, 1 << 20, |_| {}).unwrap();
        let messages: Vec<_> = case.messages.iter().copied().zip(0..).collect();
        // Each opening begins a segment, and so a chunk.
        for some in messages.chunks(4) {
            open().append(&Vec::from_iter(some.iter().map(message)), false).unwrap();
        }
        trial.completes(|driver| {
            let spool = open();
            spool.close(None);
            drive(driver, SpoolReader::new(&spool, 0, "test", Start::live("test")))
        });
    });
}

pub(crate) fn from_the_spool<F: Fixture>() {
    unspool::<F>(&ROWS);
}

/// The clock closes the last one.
pub(crate) fn windows_from_the_spool<F: Fixture>() {
    let policy = r#"{"sink": {"type": "file"}, "aggregate": {"window": "3s", "fn": "sum"}}"#;
    unspool::<F>(&Case { policy, ..WINDOWS });
}
