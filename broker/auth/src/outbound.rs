//! Asking another server over HTTP, such as a token's issuer or a schema registry.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, Response, Url, redirect};
use rustls::ClientConfig;
use sakia_tls::Trust;

pub(crate) fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// It follows no redirect, which could take a login to another host, and reaches loopback with no proxy.
pub fn client(url: &Url, tls: ClientConfig, timeout: Duration) -> reqwest::Result<Client> {
    let builder = Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none()).timeout(timeout);
    if is_local(url) { builder.no_proxy() } else { builder }.build()
}

/// As [`client`], with no certificate of its own. `trusted` comes from `flag`, in place of the system's authorities.
pub(crate) fn trusting(url: &Url, trusted: Option<Trust>, flag: &str, timeout: Duration) -> Result<Client, String> {
    let trust = trusted.unwrap_or_else(Trust::system);
    if url.scheme() == "https" && trust.is_empty() {
        return Err(format!("there is no authority to trust; name one with {flag}"));
    }
    let build = || -> anyhow::Result<_> { Ok(client(url, sakia_tls::client_config(trust, None)?, timeout)?) };
    build().map_err(|error| format!("cannot set up TLS: {error:#}"))
}

/// `None` as soon as more than `bytes_max` have arrived.
pub async fn body(mut response: Response, bytes_max: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        if body.len() > bytes_max {
            return Ok(None);
        }
    }
    Ok(Some(body))
}
