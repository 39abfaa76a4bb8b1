//! Accepts connections, and ends those that are slow or idle.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::model::{Error, Result};
use crate::source::inbox::{CLOSING, stopped};

/// How long a connection may be silent.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// With the usual limit of 1,024 open files, the store needs the rest.
const CONNECTIONS: u32 = 768;
const HEAD_BYTES: usize = 64 << 10;

pub(crate) trait Handler: Send + Sync + 'static {
    fn respond(&self, request: Request) -> impl Future<Output = Response> + Send;
}

/// Serves until the service has stopped, and its requests are answered.
pub(crate) async fn answer(
    listener: std::net::TcpListener,
    handler: Arc<impl Handler>,
    is_stopping: watch::Receiver<bool>,
) -> Result<()> {
    let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
    let listener = listener.map_err(|error| Error::io("listen on", "a port", error))?;
    let permits = Arc::new(Semaphore::new(CONNECTIONS as usize));
    let accept = async {
        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                // Files may be free again soon.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let handler = Arc::clone(&handler);
            let is_stopping = is_stopping.clone();
            tokio::spawn(async move {
                serve_connection(socket, &*handler, &is_stopping).await;
                drop(permit);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = stopped(&is_stopping) => {}
    }
    drop(listener);
    _ = timeout(CLOSING, permits.acquire_many(CONNECTIONS)).await;
    Ok(())
}

async fn serve_connection(
    socket: TcpStream,
    handler: &impl Handler,
    is_stopping: &watch::Receiver<bool>,
) {
    _ = socket.set_nodelay(true);
    let mut builder = http1::Builder::new();
    // A client that has only stopped sending still gets its reply.
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(HEAD_BYTES)
        .writev(false)
        .half_close(true);
    let service = service_fn(|request: Request<_>| async move {
        Ok::<_, Infallible>(handler.respond(request.map(Body::new)).await)
    });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    // A failure here is the client's, which knows of it.
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = stopped(is_stopping) => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}
