//! Accepts connections, and ends those that are slow or idle.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::model::{Error, Result};
use crate::source::inbox::{CLOSING, stopped};
use crate::system::locked;

/// How long a connection may be silent.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// With the usual limit of 1,024 open files, the store needs the rest.
const CONNECTIONS: u32 = 768;
const HEAD_BYTES: usize = 64 << 10;
const RETRY: Duration = Duration::from_millis(50);
/// A request that takes longer than this gives way to a new connection, if no idle one does.
const SLOW: Duration = Duration::from_secs(6);

/// Whether a connection has a request, and since when that is so.
type Activity = Mutex<(bool, Instant)>;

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
        let mut open = Vec::<(Arc<Activity>, AbortHandle)>::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Files may be free again soon.
                sleep(RETRY).await;
                continue;
            };
            if open.len() >= 2 * CONNECTIONS as usize {
                open.retain(|(_, task)| !task.is_finished());
            }
            let permit = loop {
                if permits.available_permits() == 0 {
                    end_the_quietest(&mut open);
                }
                if let Ok(Ok(permit)) = timeout(RETRY, Arc::clone(&permits).acquire_owned()).await {
                    break permit;
                }
            };
            let handler = Arc::clone(&handler);
            let is_stopping = is_stopping.clone();
            let activity = Arc::new(Activity::new((false, Instant::now())));
            let same = Arc::clone(&activity);
            let task = tokio::spawn(async move {
                serve_connection(socket, &*handler, &same, &is_stopping).await;
                drop(permit);
            });
            open.push((activity, task.abort_handle()));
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

/// Makes room for a connection by ending the one that has been idle longest, or else one whose request
/// drags on.
fn end_the_quietest(open: &mut Vec<(Arc<Activity>, AbortHandle)>) {
    open.retain(|(_, task)| !task.is_finished());
    let states = open.iter().map(|(activity, _)| *locked(activity)).enumerate();
    let may_end = |(_, (is_busy, since)): &(usize, (bool, Instant))| {
        since.elapsed() > if *is_busy { SLOW } else { RETRY }
    };
    if let Some((place, _)) = states.filter(may_end).min_by_key(|(_, state)| *state) {
        open.swap_remove(place).1.abort();
    }
}

async fn serve_connection(
    socket: TcpStream,
    handler: &impl Handler,
    activity: &Activity,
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
        *locked(activity) = (true, Instant::now());
        let response = handler.respond(request.map(Body::new)).await;
        *locked(activity) = (false, Instant::now());
        Ok::<_, Infallible>(response)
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
