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
use super::server::PATIENCE;
use crate::source::inbox::OVERHEAD_BYTES;
use crate::source::text::stream;

/// Each of these earns a body another second.
const SLOWEST_BYTES: usize = 4 << 10;

/// Bytes, with their part of the budget.
struct Held {
    bytes: Vec<u8>,
    room: OwnedSemaphorePermit,
    limit: usize,
}

fn too_large(limit: usize) -> Refusal {
    let help = "send less in one request, or raise --max-message-size";
    Refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {limit} bytes"),
        help,
    )
}

fn claim(budget: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    Arc::clone(budget).try_acquire_many_owned(bytes as u32).map_err(|_| Refusal::busy())
}

impl Held {
    fn new(budget: &Arc<Semaphore>, limit: usize) -> Result<Self, Refusal> {
        Ok(Self { bytes: Vec::new(), room: claim(budget, OVERHEAD_BYTES)?, limit })
    }

    fn add(&mut self, more: &[u8]) -> Result<(), Refusal> {
        if self.bytes.len() + more.len() > self.limit {
            return Err(too_large(self.limit));
        }
        self.room.merge(claim(self.room.semaphore(), more.len())?);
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
            let earned =
                started + PATIENCE + Duration::from_secs((self.bytes.len() / SLOWEST_BYTES) as u64);
            let Some(frame) = timeout_at(earned.min(Instant::now() + PATIENCE), body.frame())
                .await
                .map_err(slow)?
            else {
                break;
            };
            let frame = frame.map_err(|_| Refusal::bad("the body is cut off", "send it again"))?;
            self.add(frame.data_ref().map_or(&[], |data| data))?;
        }
        Ok(self)
    }

    /// Inflates and decodes, as for a file.
    fn into_text(self) -> Result<Self, Refusal> {
        let unreadable =
            |why: String| Refusal::bad(why, "send JSON in UTF-8, as it is or with gzip or zstd");
        let Self { bytes, room, limit } = self;
        let (mut text, mut piece) = (Self::new(room.semaphore(), limit)?, vec![0; 64 << 10]);
        // Without this, a body of the largest size could never be decoded.
        drop(room);
        let opened =
            stream::decoded(Box::new(std::io::Cursor::new(bytes)), "the body", false, None);
        let mut stream = opened.map_err(|error| unreadable(error.to_string()))?.stream;
        loop {
            match stream
                .read(&mut piece)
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
    budget: &Arc<Semaphore>,
    limit: usize,
) -> Result<(T, Bytes, OwnedSemaphorePermit), Refusal> {
    let fits = body.size_hint().lower() <= limit as u64;
    let read = match allowed.and_then(|allowed| {
        if fits { Ok((allowed, Held::new(budget, limit)?)) } else { Err(too_large(limit)) }
    }) {
        Ok((allowed, held)) => held.fill(&mut body).await.map(|held| (allowed, held)),
        Err(refusal) if head.headers.contains_key(EXPECT) => return Err(refusal),
        Err(refusal) => Err(refusal),
    };
    let (allowed, mut held) = match read {
        Ok(read) => read,
        Err(refusal) => {
            // A client that is still sending would see a reset, and not the reply.
            _ = timeout(PATIENCE / 6, async { while let Some(Ok(_)) = body.frame().await {} })
                .await;
            return Err(refusal);
        }
    };
    if !matches!(held.bytes.as_slice(), [] | [b'{' | b'[', 1..=255, ..]) {
        held = tokio::task::spawn_blocking(|| held.into_text())
            .await
            .map_err(|_| Refusal::busy())??;
    }
    Ok((allowed, held.bytes.into(), held.room))
}
