//! The S3 client's transport, which rejects a web page in response to an upload.
//!
//! The client treats any successful response with an ETag as a stored object, and it follows
//! redirects. So a proxy's login page or a wrong endpoint would confirm an object that does not
//! exist.

use std::io;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Transport(HttpClient);

impl Transport {
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // Credentials are fetched with a PUT too, which has no body.
        let is_upload = request.method() == "PUT" && request.body().content_length() > 0;
        let response = self.0.execute(request).await?;
        if !is_upload || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let mut chunks = body.bytes_stream();
        while let Some(chunk) = chunks.next().await {
            if !chunk?.trim_ascii().is_empty() {
                let cause = io::Error::other("the answer to an upload is not an S3 server's");
                return Err(HttpError::new(HttpErrorKind::Decode, cause));
            }
        }
        Ok(HttpResponse::from_parts(head, HttpResponseBody::from(Vec::new())))
    }
}

impl HttpService for Transport {
    // The signature that `async_trait` gives the trait's method.
    fn call<'own, 'future>(
        &'own self,
        request: HttpRequest,
    ) -> BoxFuture<'future, Result<HttpResponse, HttpError>>
    where
        'own: 'future,
        Self: 'future,
    {
        Box::pin(self.exchange(request))
    }
}
