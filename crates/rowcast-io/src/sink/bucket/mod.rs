//! Cloud storage. The right to create objects is enough, but under a limit on files.

#[cfg(feature = "cloud")]
mod client;
#[cfg(feature = "cloud")]
mod credentials;
#[cfg(feature = "cloud")]
mod transport;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Error, Result};
#[cfg(feature = "cloud")]
pub(crate) use client::Bucket;

/// The URL of a folder in a bucket, with no `/` at its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    scheme: String,
    /// The bucket; for Azure, maybe with `@` and the account's host.
    authority: String,
    prefix: String,
}

impl Address {
    /// `None` if the text is no URL. An error never repeats what may be a secret.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Some((scheme, rest)) =
            text.split_once("://").filter(|(scheme, _)| !scheme.contains('/'))
        else {
            return match text.split_once(':') {
                Some((scheme @ ("s3" | "gs" | "az" | "abfss"), _)) => Err(Error::new(
                    "the destination's URL lacks a slash",
                    format!(
                        "write it as {scheme}://BUCKET/FOLDER, or put ./ before a folder of that \
                         name"
                    ),
                )),
                _ => Ok(None),
            };
        };
        let scheme = scheme.to_ascii_lowercase();
        let (authority, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let levels: Vec<_> = prefix.split('/').filter(|level| !level.is_empty()).collect();
        let is_azure = matches!(scheme.as_str(), "az" | "abfs" | "abfss");
        let is_plain =
            |c: char| c.is_ascii_alphanumeric() || "-._".contains(c) || c == '@' && is_azure;
        if !is_azure && !matches!(scheme.as_str(), "s3" | "gs") {
            return Err(Error::new(
                "this kind of URL is no destination",
                "give a folder's path, or postgres://, s3://, gs://, az:// or abfss://; an \
                 endpoint goes in the environment, as AWS_ENDPOINT_URL",
            ));
        }
        if authority.is_empty() || !authority.chars().all(is_plain) || prefix.contains('?') {
            return Err(Error::new(
                "the destination's URL must be just a bucket and a folder",
                "write it as s3://BUCKET/FOLDER; keys, tokens and endpoints go in the environment",
            ));
        }
        if levels
            .iter()
            .any(|level| matches!(*level, "." | "..") || level.contains(char::is_control))
        {
            return Err(Error::new(
                "the destination's folder has `.`, `..` or a control character in it",
                "write the folder's plain path",
            ));
        }
        Ok(Some(Self { scheme, authority: authority.to_owned(), prefix: levels.join("/") }))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.prefix.is_empty() { "" } else { "/" };
        write!(f, "{}://{}{slash}{}", self.scheme, self.authority, self.prefix)
    }
}

/// How a bucket is reached.
#[derive(Clone)]
#[cfg_attr(not(feature = "cloud"), expect(dead_code))]
pub(crate) struct Access {
    /// With no credentials in the environment, ask the cloud's instance metadata service.
    pub instance_credentials: bool,
    /// How long a failing request is tried again.
    pub retry_for: Duration,
    /// Once this is set, a failing request is not tried again.
    pub is_stopping: Arc<std::sync::atomic::AtomicBool>,
}

/// In a build without the `cloud` feature, there is none.
#[cfg(not(feature = "cloud"))]
#[derive(Debug)]
pub(crate) enum Bucket {}

#[cfg(not(feature = "cloud"))]
impl Bucket {
    /// Always fails.
    pub fn connect(address: &Address, _: Access) -> Result<Self> {
        Err(Error::new(
            format!("this build cannot write to {address}"),
            "build rowcast-io with its `cloud` feature",
        ))
    }

    pub(crate) fn address(&self) -> &Address {
        match *self {}
    }

    pub(crate) fn create(&self, _: &str, _: &bytes::Bytes, _: bool, _: bool) -> Result<bool> {
        match *self {}
    }

    pub(crate) fn read(&self, _: &str) -> Result<Option<Option<bytes::Bytes>>> {
        match *self {}
    }

    pub(crate) fn replace(&self, _: &str, _: bytes::Bytes) -> Result<()> {
        match *self {}
    }

    pub(crate) fn folders_in(&self, _: &str) -> Option<Vec<String>> {
        match *self {}
    }

    pub(crate) fn first_below(&self, _: &str, _: &str) -> Option<bytes::Bytes> {
        match *self {}
    }

    pub(crate) fn lacks(&self, _: &str) -> bool {
        match *self {}
    }

    pub(crate) fn remove(&self, _: &str) -> Result<()> {
        match *self {}
    }
}
