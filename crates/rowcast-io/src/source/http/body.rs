//! A request's body as text, within the limit of one and the budget of all.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::EXPECT;
use axum::http::request::Parts;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::Refusal;
use super::encoding::{Encoding, unreadable};
use super::server::IDLE_TIMEOUT;
use crate::source::inbox::OVERHEAD_BYTES;
use crate::source::text::stream::IsBinary;

/// Each of these earns a body another second.
const SLOWEST_BYTES: usize = 4 << 10;

pub(super) const SEND_LESS: &str = "send less in one request, or raise --max-message-size";

/// Bytes, with their part of the budget.
struct Buffer {
    bytes: Vec<u8>,
    permit: OwnedSemaphorePermit,
    limit: usize,
}

fn too_large(limit: usize) -> Refusal {
    Refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {limit} bytes"),
        SEND_LESS,
    )
}

fn claim(budget: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    Arc::clone(budget).try_acquire_many_owned(bytes as u32).map_err(|_| Refusal::busy())
}

impl Buffer {
    fn new(budget: &Arc<Semaphore>, limit: usize) -> Result<Self, Refusal> {
        Ok(Self { bytes: Vec::new(), permit: claim(budget, OVERHEAD_BYTES)?, limit })
    }

    fn add(&mut self, more: &[u8]) -> Result<(), Refusal> {
        if self.bytes.len() + more.len() > self.limit {
            return Err(too_large(self.limit));
        }
        self.permit.merge(claim(self.permit.semaphore(), more.len())?);
        let length = self.bytes.len() + more.len();
        if length > self.bytes.capacity() {
            self.bytes
                .reserve_exact(length.max(2 * self.bytes.len()).min(self.limit) - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    async fn fill(mut self, body: &mut Body) -> Result<Self, Refusal> {
        let slow = |_| {
            Refusal(
                StatusCode::REQUEST_TIMEOUT,
                "the body came too slowly".to_owned(),
                "send it again",
            )
        };
        let started = Instant::now();
        while !body.is_end_stream() {
            let earned = started
                + IDLE_TIMEOUT
                + Duration::from_secs((self.bytes.len() / SLOWEST_BYTES) as u64);
            let deadline = earned.min(Instant::now() + IDLE_TIMEOUT);
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(slow)? else {
                break;
            };
            let frame = frame.map_err(|_| Refusal::bad("the body is cut off", "send it again"))?;
            self.add(frame.data_ref().map_or(&[], |data| data))?;
        }
        Ok(self)
    }

    /// Inflates and decodes, as for a file.
    fn into_text(self, encoding: Encoding, is_binary: IsBinary<'_>) -> Result<Self, Refusal> {
        let Self { bytes, permit, limit } = self;
        let mut text = Self::new(permit.semaphore(), limit)?;
        let mut piece = vec![0; 64 << 10];
        // Without this, a body of the largest size could never be decoded.
        drop(permit);
        let mut stream = encoding.decode(bytes, is_binary)?;
        loop {
            let count = stream.read(&mut piece);
            match count
                .map_err(|error| unreadable(format!("the body cannot be inflated: {error}")))?
            {
                0 => return Ok(text),
                count => text.add(&piece[..count])?,
            }
        }
    }
}

/// Reads the body of a request that is `allowed`.
pub(super) async fn read<T>(
    head: &Parts,
    mut body: Body,
    allowed: Result<T, Refusal>,
    is_binary: impl Fn(&[u8]) -> bool + Send + 'static,
    budget: &Arc<Semaphore>,
    limit: usize,
) -> Result<(T, Bytes, OwnedSemaphorePermit), Refusal> {
    let fits = body.size_hint().lower() <= limit as u64;
    let admitted = allowed.and_then(|allowed| {
        let allowed = (allowed, Encoding::of(head)?);
        if fits { Ok((allowed, Buffer::new(budget, limit)?)) } else { Err(too_large(limit)) }
    });
    let read = match admitted {
        Ok((allowed, buffer)) => buffer.fill(&mut body).await.map(|buffer| (allowed, buffer)),
        Err(refusal) if head.headers.contains_key(EXPECT) => return Err(refusal),
        Err(refusal) => Err(refusal),
    };
    let ((allowed, encoding), mut buffer) = match read {
        Ok(read) => read,
        Err(refusal) => {
            // A client that is still sending would see a reset, and not the reply.
            _ = timeout(IDLE_TIMEOUT / 6, async { while let Some(Ok(_)) = body.frame().await {} })
                .await;
            return Err(refusal);
        }
    };
    if !encoding.is_plain(&buffer.bytes, &is_binary) {
        buffer = tokio::task::spawn_blocking(move || buffer.into_text(encoding, &is_binary))
            .await
            .map_err(|_| Refusal::busy())??;
    }
    Ok((allowed, buffer.bytes.into(), buffer.permit))
}
