//! Reaching a registry over HTTP.

use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use reqwest::header;
use rustls::ClientConfig;
use sakia_protocol::registry::{RegistryRequest, RegistryResponse};
use url::{Host, Url};

use crate::client::{Client, Transport};

pub const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const REPLY_BYTES_MAX: usize = 16 << 20;

pub enum HttpLogin {
    Basic { user: String, password: String },
    Bearer(String),
}

pub struct HttpAccess {
    pub url: Url,
    pub tls: ClientConfig,
    pub login: Option<HttpLogin>,
    /// For each request.
    pub timeout: Duration,
}

struct Http {
    base: String,
    client: reqwest::Client,
    login: Option<HttpLogin>,
}

impl HttpAccess {
    pub fn client(self) -> anyhow::Result<Client> {
        let is_local = match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            other => other == Some(Host::Domain("localhost")),
        };
        // A redirect could take the login to another host.
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let builder = builder.tls_backend_preconfigured(self.tls).timeout(self.timeout);
        let client = if is_local { builder.no_proxy() } else { builder }.build().context("cannot set up TLS")?;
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
            Some(HttpLogin::Basic { user, password }) => request.basic_auth(user, Some(password)),
            Some(HttpLogin::Bearer(token)) => request.bearer_auth(token),
            None => request,
        };
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= REPLY_BYTES_MAX, "its answer has more than {REPLY_BYTES_MAX} bytes");
        }
        Ok(RegistryResponse { status: response.status().as_u16().into(), body })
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
