//! From flags, scripts and the environment to live sources.

mod http;
mod kafka;
mod mqtt;

pub use http::{HttpFlags, listen};
pub use kafka::KafkaFlags;
pub use mqtt::{MqttFlags, check_broker_url};

use std::path::Path;

use crate::failure::Error;

/// A secret from a file if one is named, or else from a variable of the environment.
fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>, Error> {
    let Some(path) = file else {
        return Ok(std::env::var(variable).ok().filter(|text| !text.is_empty()));
    };
    rowcast_io::live::read_secret(path).map(Some)
}
