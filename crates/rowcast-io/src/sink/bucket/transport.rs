//! The HTTP client under object_store, whose own errors give most statuses only as text.

use std::pin::Pin;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use reqwest::{Method, StatusCode};

/// S3's codes for a slow upload, and for a name that another request is writing and may yet lose.
const TRANSIENT_CODES: [&str; 2] = ["RequestTimeout", "ConditionalRequestConflict"];

/// Makes clients that fail with an [`HttpError`] where a response says to try again.
#[derive(Debug)]
pub(super) struct Connector;

#[derive(Debug)]
struct Client(HttpClient);

#[derive(Debug, thiserror::Error)]
#[error("{status}: {body}")]
struct TransientResponse {
    status: StatusCode,
    body: String,
}

/// The first line of an element's text.
pub(super) fn xml_element<'x>(xml: &'x str, name: &str) -> Option<&'x str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    rest.split(['<', '\n']).next()
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Client(inner)))
    }
}

impl Client {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // S3 deletes by POST, and may put its error into a response of 200.
        let is_post = request.method() == Method::POST;
        let response = self.0.execute(request).await?;
        let status = response.status();
        if status.is_success() && !is_post {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let bytes = body.bytes().await?;
        let body = String::from_utf8_lossy(&bytes).into_owned();
        let is_transient = matches!(status.as_u16(), 408 | 429 | 500 | 502..)
            || xml_element(&body, "Code").is_some_and(|code| TRANSIENT_CODES.contains(&code));
        if is_transient {
            return Err(HttpError::new(HttpErrorKind::Unknown, TransientResponse { status, body }));
        }
        Ok(HttpResponse::from_parts(head, bytes.into()))
    }
}

impl HttpService for Client {
    /// This is the signature that `async_trait` gives the method.
    fn call<'s: 'f, 'f>(
        &'s self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'f>> {
        Box::pin(self.send(request))
    }
}
