//! From flags, scripts and the environment to live sources.

mod filters;
mod http;
mod kafka;
mod mqtt;

pub use filters::overlap;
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
    let text = std::fs::read_to_string(path).map_err(|error| Error::io("read", path, error))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(Error::new(format!("{} is empty", path.display()), "write the secret into it")),
        text => Ok(Some(text.to_owned())),
    }
}
