//! Requests to a bucket, tried again while they may yet succeed.

use std::error::Error as _;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::path::Path;
use object_store::{Error as Refusal, ObjectStore, ObjectStoreExt, PutMode};
use rowcast::text::shorten_to;
use tokio::runtime::Runtime;

use super::{Access, Address, credentials};
use crate::model::{Error, Result};
use crate::system::backoff;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A folder in cloud storage.
pub(crate) struct Bucket {
    address: Address,
    access: Access,
    store: Box<dyn ObjectStore>,
    runtime: Runtime,
    is_failing: AtomicBool,
}

impl Bucket {
    /// Finds the credentials. It sends no request.
    pub fn connect(address: &Address, access: Access) -> Result<Self> {
        // This fails only where the program has chosen a provider itself.
        #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let store = credentials::store(address, access.instance_credentials)?;
        Self::over(store, address, access)
    }

    pub fn over(store: Box<dyn ObjectStore>, address: &Address, access: Access) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(Error::no_thread)?;
        Ok(Self { address: address.clone(), access, store, runtime, is_failing: false.into() })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// Creates an object, or tells that its name is taken. After a put that may have got through, a
    /// name that `is_unique` was taken by that; any other only if it is seen to hold the same bytes.
    pub(crate) fn create(
        &self,
        name: &str,
        payload: &Bytes,
        is_unique: bool,
        mut may_be_ours: bool,
    ) -> Result<bool> {
        self.request("write", name, |path| {
            match self.runtime.block_on(self.store.put_opts(
                path,
                payload.clone().into(),
                PutMode::Create.into(),
            )) {
                Ok(_) => Ok(true),
                Err(taken @ (Refusal::AlreadyExists { .. } | Refusal::Precondition { .. }))
                    if !is_race(&taken) =>
                {
                    let read = async { self.store.get(path).await?.bytes().await };
                    Ok(may_be_ours
                        && (is_unique
                            || self.runtime.block_on(read).is_ok_and(|stored| stored == payload)))
                }
                Err(refusal) => {
                    may_be_ours |= transport_fault(&refusal) != Some(HttpErrorKind::Connect);
                    Err(refusal)
                }
            }
        })
    }

    /// Whether an object is known not to be there.
    pub(crate) fn lacks(&self, name: &str) -> bool {
        let answer =
            self.request("find", name, |path| Ok(self.runtime.block_on(self.store.head(path))));
        matches!(answer, Ok(Err(Refusal::NotFound { .. })))
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        self.request("remove", name, |path| match self.runtime.block_on(self.store.delete(path)) {
            Err(Refusal::NotFound { .. }) => Ok(()),
            other => other,
        })
    }

    fn request<T>(
        &self,
        action: &str,
        name: &str,
        mut send: impl FnMut(&Path) -> object_store::Result<T>,
    ) -> Result<T> {
        let failed = |reason: &str, help: &str| {
            Error::new(format!("cannot {action} {}/{name}: {reason}", self.address), help)
        };
        let path = Path::parse(format!("{}/{name}", self.address.prefix));
        let path = path.map_err(|error| failed(&error.to_string(), "choose another folder"))?;
        let started = Instant::now();
        let mut waits = backoff(FIRST_WAIT, LONGEST_WAIT);
        loop {
            let refusal = match send(&path) {
                Ok(answer) => {
                    self.is_failing.store(false, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(refusal) => refusal,
            };
            let reason = reason(&refusal);
            if let Some(help) = lasting(&refusal) {
                return Err(failed(&reason, help));
            }
            let Some(left) = self
                .access
                .retry_for
                .checked_sub(started.elapsed())
                .filter(|_| !self.access.is_stopping.load(Ordering::Relaxed))
            else {
                return Err(failed(&reason, "check the endpoint and the network").then_rerun());
            };
            if !self.is_failing.swap(true, Ordering::Relaxed) {
                failed(&reason, "").warn("it is tried again, and nothing is lost meanwhile");
            }
            std::thread::sleep(waits.next().unwrap_or(LONGEST_WAIT).min(left));
        }
    }
}

fn causes(refusal: &Refusal) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(refusal.source(), |cause| (*cause).source())
}

fn transport_fault(refusal: &Refusal) -> Option<HttpErrorKind> {
    causes(refusal).find_map(|cause| cause.downcast_ref().map(HttpError::kind))
}

/// S3's answer while another request for the name is under way, which may yet fail.
fn is_race(refusal: &Refusal) -> bool {
    refusal.to_string().contains("ConditionalRequestConflict")
}

/// The fix, for a failure that waiting does not mend.
fn lasting(refusal: &Refusal) -> Option<&'static str> {
    // object_store gives other statuses only in its words.
    let text = refusal.to_string();
    let status =
        text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    match (refusal, status) {
        (Refusal::NotFound { .. }, _) => {
            Some("make the bucket or container first, and check its name and the endpoint")
        }
        (Refusal::PermissionDenied { .. } | Refusal::Unauthenticated { .. }, _) => {
            Some("check the credentials in the environment, and that they may create objects there")
        }
        _ if text.contains("invalid peer certificate") => {
            Some("trust the endpoint's certificate, with SSL_CERT_FILE for example")
        }
        (_, Some(408 | 409 | 429 | 500 | 502..)) => None,
        (_, None) if transport_fault(refusal).is_some() && !text.contains("builder error") => None,
        _ if text.contains("RequestTimeout") => None,
        _ => Some("check the region, the endpoint and the credentials in the environment"),
    }
}

/// The innermost cause, and of an XML answer just its status, code and message.
fn reason(refusal: &Refusal) -> String {
    let text = causes(refusal).last().map_or_else(|| refusal.to_string(), ToString::to_string);
    let element = |name: &str| {
        Some(text.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next()?.to_owned())
    };
    let start = text.rsplit("status code: ").next().and_then(|text| text.split('<').next());
    let start = start.map(|start| start.trim_end_matches([':', ' ', '\u{feff}']).to_owned());
    let parts: Vec<_> =
        [start, element("Code"), element("Message")].into_iter().flatten().collect();
    shorten_to(&credentials::scrubbed(parts.join(": ")), 300)
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
