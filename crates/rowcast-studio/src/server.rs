//! The socket, and the page's files.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};
use rowcast_io::Error;

use crate::app::{App, Link};
use crate::guard::{self, Guard};
use crate::{Choices, Host, api, locked};

static PAGE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/page");
const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

/// A studio that answers on a thread of its own, for as long as the process runs.
pub struct Studio {
    app: Arc<App>,
    address: String,
}

fn file(path: &str) -> Response {
    let media_type = MEDIA_TYPES.iter().find(|(ending, _)| path.ends_with(ending));
    match PAGE.get_file(path).zip(media_type) {
        Some((file, (_, media_type))) => {
            ([(header::CONTENT_TYPE, *media_type)], file.contents()).into_response()
        }
        None => (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
    }
}

fn router(app: Arc<App>, token: String) -> Router {
    let home = format!("/{token}/");
    let redirect = Redirect::temporary(&home);
    Router::new()
        .route(&format!("/{token}"), get(async move || redirect))
        .route(&home, get(async || file("index.html")))
        .route(&format!("{home}{{*path}}"), get(async |Path(path): Path<String>| file(&path)))
        .nest(&format!("{home}api"), api::router().with_state(app))
        .layer(axum::middleware::from_fn_with_state(Arc::new(Guard { token }), guard::check))
}

impl Studio {
    /// Listens on a port of this machine alone, or with 0 on a free one.
    ///
    /// # Errors
    /// If the project or an input cannot be read, or the port is taken.
    pub fn start(host: Box<dyn Host>, choices: Choices, port: u16) -> Result<Self, Error> {
        let failed = |error| {
            Error::new(
                format!("cannot listen on port {port}: {error}"),
                "choose another with --port, or leave that out",
            )
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(failed)?;
        let socket =
            listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(failed)?;
        let app = Arc::new(App::new(host, choices)?);
        let token = uuid::Uuid::new_v4().simple().to_string();
        let address = format!("http://{socket}/{token}/");
        let router = router(Arc::clone(&app), token);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            axum::serve(
                axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true)),
                router,
            )
            .await
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(serve)).map_err(failed)?;
        Ok(Self { app, address })
    }

    /// The page's address, with its token.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Looks after its link to the broker. Call it several times a second.
    pub fn tick(&self) {
        let mut link = locked(&self.app.link);
        if let Some(ended) =
            link.lookout.take_if(|lookout| !lookout.is_listening() && lookout.listener.has_ended())
        {
            link.refusal = ended.stop().err();
        }
    }

    /// Leaves the broker, and ends any storing as SIGTERM ends `rowcast serve`.
    ///
    /// # Errors
    /// If a failure had ended the storing.
    pub fn stop(self) -> Result<(), Error> {
        *locked(&self.app.link) = Link::default();
        self.app.storing.stop()
    }
}
