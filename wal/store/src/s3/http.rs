//! Makes the HTTP clients of both `object_store` and the AWS SDK, so that they trust the same certificates.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_s3::config::http::{HttpRequest, HttpResponse};
use aws_sdk_s3::config::{HttpClient, RuntimeComponents};
use aws_sdk_s3::primitives::SdkBody;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::result::ConnectorError;
use parking_lot::Mutex;
use reqwest::{Body, Client};
use sakia_tls::{Pem, Trust};

use super::causes::causes;
use crate::StoreError;

/// Shorter than the time after which stores close an idle connection, so that no request races that close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Callers give up far sooner. This only ends a request that nobody is timing.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// For connecting, and for each read.
type Timeouts = (Duration, Duration);

#[derive(Debug, Clone)]
pub(super) struct Http {
    tls: Arc<rustls::ClientConfig>,
    /// The setting that says whom to trust besides the system's authorities.
    pub trusted_in: String,
    clients: Arc<Mutex<BTreeMap<Timeouts, Client>>>,
}

impl Http {
    pub(super) fn new(ca_bundle: Option<&Pem>) -> Result<Http, StoreError> {
        let trust = match ca_bundle {
            Some(pem) => Trust::system().and(pem),
            None => Ok(Trust::system()),
        };
        let tls = trust.and_then(|trust| sakia_tls::client_config(trust, None));
        Ok(Http {
            tls: tls.map_err(|error| StoreError::Refused(error.to_string()))?.into(),
            trusted_in: ca_bundle.map_or_else(|| "a file that AWS_CA_BUNDLE names".to_owned(), Pem::to_string),
            clients: Arc::default(),
        })
    }

    pub(super) fn client(&self) -> Result<Client, StoreError> {
        let client = self.client_with((CONNECT_TIMEOUT, READ_TIMEOUT));
        client.map_err(|error| StoreError::Refused(format!("cannot set up HTTP: {}", causes(&error))))
    }

    fn client_with(&self, timeouts: Timeouts) -> reqwest::Result<Client> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&timeouts) {
            return Ok(client.clone());
        }
        let client = Client::builder()
            .tls_backend_preconfigured(rustls::ClientConfig::clone(&self.tls))
            .user_agent(concat!("sakia/", env!("CARGO_PKG_VERSION")))
            .http1_only()
            // Following a redirect can turn a PUT into a GET, whose 200 would read as "stored".
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(timeouts.0)
            .read_timeout(timeouts.1)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()?;
        Ok(clients.entry(timeouts).or_insert(client).clone())
    }
}

impl HttpClient for Http {
    fn http_connector(&self, settings: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        let timeouts =
            (settings.connect_timeout().unwrap_or(CONNECT_TIMEOUT), settings.read_timeout().unwrap_or(READ_TIMEOUT));
        SharedHttpConnector::new(SdkConnector { http: self.clone(), timeouts })
    }
}

#[derive(Debug, Clone)]
struct SdkConnector {
    http: Http,
    timeouts: Timeouts,
}

impl SdkConnector {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Box<dyn Error + Send + Sync>> {
        let is_for_sts = request.headers().get("content-type") == Some("application/x-www-form-urlencoded");
        let request = request.try_into_http1x()?.map(Body::wrap).try_into()?;
        let mut response = self.http.client_with(self.timeouts)?.execute(request).await?;
        let status = response.status().into();
        let mut headers = std::mem::take(response.headers_mut());
        let body = if is_for_sts {
            // MinIO gives an assumed role no ARN. The AWS CLI does not mind, and the SDK drops the credentials.
            headers.remove("content-length");
            response.text().await?.replace("<Arn></Arn>", "<Arn>arn:::::</Arn>").into()
        } else {
            SdkBody::from_body_1_x(Body::from(response))
        };
        let mut reply = HttpResponse::new(status, body);
        *reply.headers_mut() = headers.try_into()?;
        Ok(reply)
    }
}

impl HttpConnector for SdkConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let connector = self.clone();
        HttpConnectorFuture::new(async move {
            connector.send(request).await.map_err(|error| {
                match sakia_tls::remedy(&*error, &connector.http.trusted_in) {
                    Some(remedy) => ConnectorError::other(format!("{}; {remedy}", causes(&*error)).into(), None),
                    None if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) => {
                        ConnectorError::timeout(error)
                    }
                    None => ConnectorError::io(error),
                }
            })
        })
    }
}
