//! The HTTP client under object_store, whose own errors give most statuses only as text.

use std::pin::Pin;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use reqwest::{Method, StatusCode};

/// S3's code for a slow upload.
const SLOW: &str = "RequestTimeout";
/// The codes with which Azure says that a name is taken. Its other 409s and 412s are of a lease, an
/// immutable container and the like.
const TAKEN_IN_AZURE: [&str; 2] = ["BlobAlreadyExists", "ConditionNotMet"];

/// Makes clients that fail with an [`HttpError`] where a response says to try again, or where
/// object_store would wrongly take it to say that a name is taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Connector {
    pub is_azure: bool,
}

#[derive(Debug)]
struct Client(HttpClient, Connector);

#[derive(Debug, thiserror::Error)]
#[error("{status}: {body}")]
pub(super) struct Failure {
    status: StatusCode,
    body: String,
    pub is_transient: bool,
}

/// The first line of an element's text.
pub(super) fn xml_element<'x>(xml: &'x str, name: &str) -> Option<&'x str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    rest.split(['<', '\n']).next()
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Client(inner, *self)))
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
        let header = head.headers.get("x-ms-error-code").and_then(|code| code.to_str().ok());
        let code = header.or(xml_element(&body, "Code")).unwrap_or_default();
        let is_azure = self.1.is_azure;
        // Elsewhere, 409 is for a name that another request is writing, and may yet lose.
        let is_transient = matches!(status.as_u16(), 408 | 429 | 500 | 502..)
            || code == SLOW
            || status == 409 && !is_azure;
        if is_transient
            || is_azure && matches!(status.as_u16(), 409 | 412) && !TAKEN_IN_AZURE.contains(&code)
        {
            return Err(HttpError::new(
                HttpErrorKind::Unknown,
                Failure { status, body, is_transient },
            ));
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
