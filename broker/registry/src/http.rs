//! Reaching a registry over HTTP.

use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use reqwest::header;
use rustls::ClientConfig;
use sakia_auth::outbound;
use sakia_protocol::registry::{RegistryRequest, RegistryResponse};
use url::Url;

use crate::client::{Client, Transport};

pub const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const REPLY_BYTES_MAX: usize = 16 << 20;

pub enum HttpCredentials {
    Basic { user: String, password: String },
    Bearer(String),
}

pub struct HttpAccess {
    pub url: Url,
    pub tls: ClientConfig,
    pub login: Option<HttpCredentials>,
    /// For each request.
    pub timeout: Duration,
}

struct Http {
    base: String,
    client: reqwest::Client,
    login: Option<HttpCredentials>,
}

impl HttpAccess {
    pub fn client(self) -> anyhow::Result<Client> {
        let client = outbound::client(&self.url, self.tls, self.timeout).context("cannot set up TLS")?;
        Ok(Client(Box::new(Http { base: self.url.as_str().trim_end_matches('/').into(), client, login: self.login })))
    }
}

impl Http {
    async fn exchange(
        &self,
        RegistryRequest { method, target, body }: RegistryRequest,
    ) -> anyhow::Result<RegistryResponse> {
        let request = self.client.request(method.parse()?, format!("{}{target}", self.base));
        let request =
            if body.is_empty() { request } else { request.header(header::CONTENT_TYPE, CONTENT_TYPE).body(body) };
        let request = match &self.login {
            Some(HttpCredentials::Basic { user, password }) => request.basic_auth(user, Some(password)),
            Some(HttpCredentials::Bearer(token)) => request.bearer_auth(token),
            None => request,
        };
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status().as_u16().into();
        let body = outbound::body(response, REPLY_BYTES_MAX).await?;
        let body = body.with_context(|| format!("its answer has more than {REPLY_BYTES_MAX} bytes"))?;
        Ok(RegistryResponse { status, body })
    }
}

#[async_trait]
impl Transport for Http {
    async fn send(&self, request: RegistryRequest) -> Result<RegistryResponse, String> {
        self.exchange(request).await.map_err(|error| {
            let remedy = sakia_tls::remedy(error.as_ref(), "ssl.ca.location").map(|remedy| format!("; {remedy}"));
            match format!("{error:#}") {
                cause if cause.contains("InvalidContentType") => "the registry does not speak TLS; try http://".into(),
                cause => format!("the registry cannot be reached: {cause}{}", remedy.unwrap_or_default()),
            }
        })
    }
}
