//! Requests to a bucket, tried again while they may yet succeed.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode};
use rowcast::text::shorten_to;
use tokio::runtime::Runtime;

use super::transport::{Failure, xml_element};
use super::{Access, Address, credentials};
use crate::model::{Error, ErrorKind, Result};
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
            let put = self.store.put_opts(path, payload.clone().into(), PutMode::Create.into());
            match self.runtime.block_on(put) {
                Ok(_) => Ok(true),
                Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => {
                    let read = async { self.store.get(path).await?.bytes().await };
                    let is_same =
                        || self.runtime.block_on(read).is_ok_and(|stored| stored == payload);
                    Ok(may_be_ours && (is_unique || is_same()))
                }
                Err(error) => {
                    may_be_ours |= http_error_kind(&error) != Some(HttpErrorKind::Connect);
                    Err(error)
                }
            }
        })
    }

    /// An object, or that it is not there. `None` if the bucket does not tell.
    pub(crate) fn read(&self, name: &str) -> Result<Option<Option<Bytes>>> {
        self.request("read", name, |path| {
            match self.runtime.block_on(async { self.store.get(path).await?.bytes().await }) {
                Ok(bytes) => Ok(Some(Some(bytes))),
                Err(StoreError::NotFound { .. }) => Ok(Some(None)),
                Err(error) if permanent_fix(&error).is_some() => Ok(None),
                Err(error) => Err(error),
            }
        })
    }

    pub(crate) fn replace(&self, name: &str, payload: Bytes) -> Result<()> {
        self.request("write", name, |path| {
            self.runtime.block_on(self.store.put(path, payload.clone().into())).map(drop)
        })
    }

    /// The names of the folders in one that have an object. `None` if the bucket does not tell.
    pub(crate) fn folders_in(&self, name: &str) -> Option<Vec<String>> {
        let listed = self.request("list", name, |path| {
            self.runtime.block_on(self.store.list_with_delimiter(Some(path)))
        });
        Some(
            listed
                .ok()?
                .common_prefixes
                .iter()
                .filter_map(Path::filename)
                .map(str::to_owned)
                .collect(),
        )
    }

    /// The first object at any depth of a folder whose name has an ending, if the bucket tells.
    pub(crate) fn first_below(&self, folder: &str, ending: &str) -> Option<Bytes> {
        let search = async |top: &Path| {
            let mut open = vec![top.clone()];
            while let Some(folder) = open.pop() {
                let listed = self.store.list_with_delimiter(Some(&folder)).await?;
                if let Some(object) =
                    listed.objects.iter().find(|object| object.location.as_ref().ends_with(ending))
                {
                    return self.store.get(&object.location).await?.bytes().await.map(Some);
                }
                open.extend(listed.common_prefixes.into_iter().rev());
            }
            Ok(None)
        };
        self.request("read", folder, |path| self.runtime.block_on(search(path))).ok()?
    }

    /// Whether an object is known not to be there.
    pub(crate) fn lacks(&self, name: &str) -> bool {
        let answer =
            self.request("find", name, |path| Ok(self.runtime.block_on(self.store.head(path))));
        matches!(answer, Ok(Err(StoreError::NotFound { .. })))
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        self.request("remove", name, |path| match self.runtime.block_on(self.store.delete(path)) {
            Err(StoreError::NotFound { .. }) => Ok(()),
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
            let error = match send(&path) {
                Ok(answer) => {
                    self.is_failing.store(false, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(error) => error,
            };
            let reason = reason(&error);
            if let Some(help) = permanent_fix(&error) {
                return Err(failed(&reason, help));
            }
            let is_stopping = self.access.is_stopping.load(Ordering::Relaxed);
            let left = self.access.retry_for.checked_sub(started.elapsed());
            let Some(left) = left.filter(|_| !is_stopping) else {
                let failure = failed(&reason, "check the endpoint and the network");
                return Err(failure.then_rerun().with_kind(ErrorKind::Transient));
            };
            if !self.is_failing.swap(true, Ordering::Relaxed) {
                failed(&reason, "").warn("it is tried again, and nothing is lost meanwhile");
            }
            std::thread::sleep(waits.next().unwrap_or(LONGEST_WAIT).min(left));
        }
    }
}

fn causes(error: &StoreError) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |&cause| {
        // The source of an `io::Error` skips the error that it wraps.
        match cause.downcast_ref::<std::io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => cause.source(),
        }
    })
}

fn http_error_kind(error: &StoreError) -> Option<HttpErrorKind> {
    causes(error).find_map(|cause| cause.downcast_ref().map(HttpError::kind))
}

fn has_invalid_certificate(error: &StoreError) -> bool {
    causes(error)
        .any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

/// The fix for a failure, or `None` if it is transient.
fn permanent_fix(error: &StoreError) -> Option<&'static str> {
    match error {
        StoreError::NotFound { .. } => {
            Some("make the bucket or container first, and check its name and the endpoint")
        }
        StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
            Some("check the credentials in the environment, and that they may create objects there")
        }
        _ if causes(error).any(|cause| {
            matches!(cause.downcast_ref(), Some(Failure { is_transient: false, .. }))
        }) =>
        {
            Some("end the lease or the policy that keeps it from being written")
        }
        _ if has_invalid_certificate(error) => {
            Some("trust the endpoint's certificate, with SSL_CERT_FILE for example")
        }
        _ => match http_error_kind(error) {
            None | Some(HttpErrorKind::InvalidRequest) => {
                Some("check the region, the endpoint and the credentials in the environment")
            }
            Some(_) => None,
        },
    }
}

/// The innermost cause, and of an XML answer just its status, code and message.
fn reason(error: &StoreError) -> String {
    let text = causes(error).last().unwrap_or(error).to_string();
    let status = text.rsplit("status code: ").next().and_then(|text| text.split('<').next());
    let status = status.map(|status| status.trim_end_matches([':', ' ', '\u{feff}']));
    let parts = [status, xml_element(&text, "Code"), xml_element(&text, "Message")];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    shorten_to(&credentials::scrubbed(parts.join(": ")), 300)
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
