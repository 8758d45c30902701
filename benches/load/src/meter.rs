//! Reads `/metrics` from each of Sakia's brokers.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::future::try_join_all;
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use sakia_client::Address;

use crate::usage::{Billing, Pages};

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_BYTES_MAX: usize = 64 << 20;

pub struct Meter {
    addresses: BTreeSet<Address>,
    read_token: Box<dyn Fn() -> anyhow::Result<Option<String>> + Send + Sync>,
    client: Client,
    pub(crate) billing: Billing,
}

impl Meter {
    /// `addresses` are the brokers' HTTP ports, and may be none. `read_token` gives the token that they require, if any.
    pub fn new(
        addresses: &[Address],
        read_token: impl Fn() -> anyhow::Result<Option<String>> + Send + Sync + 'static,
        billing: Billing,
    ) -> anyhow::Result<Meter> {
        // This installs a crypto provider. reqwest panics without one, even for plain HTTP.
        sakia_tls::provider();
        let client = Client::builder()
            // The token travels in the clear, so it goes only to the address that was named.
            .no_proxy()
            .redirect(Policy::none())
            // The ports speak plain HTTP, so this works on a machine that has no root certificates.
            .tls_certs_only([])
            // A kept connection may be to a broker that has restarted since.
            .pool_max_idle_per_host(0)
            .build()?;
        Ok(Meter { addresses: addresses.iter().cloned().collect(), read_token: Box::new(read_token), client, billing })
    }

    /// Fails unless every address answers as a Sakia broker.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.scrape().await.map(drop)
    }

    pub(crate) async fn scrape(&self) -> anyhow::Result<Pages> {
        let scrape = async |address: &Address| {
            let url = format!("http://{address}/metrics");
            let page = tokio::time::timeout(SCRAPE_TIMEOUT, self.get(&url, (self.read_token)()?)).await;
            let remedy = || format!("cannot read {url}; --metrics takes each broker's --http-listen");
            let page = page.context("no answer in time").with_context(remedy)?;
            // reqwest wraps the cause in several layers that add nothing.
            page.map_err(|error| anyhow!("{}", error.root_cause())).with_context(remedy)
        };
        try_join_all(self.addresses.iter().map(scrape)).await.map(Pages)
    }

    /// Once a load has begun, a broker that does not answer must not fail it. The report then has no usage.
    pub(crate) async fn scrape_if_possible(&self) -> Pages {
        self.scrape().await.unwrap_or(Pages(Vec::new()))
    }

    async fn get(&self, url: &str, token: Option<String>) -> anyhow::Result<String> {
        let mut request = self.client.get(url);
        if let Some(token) = token {
            request = request.bearer_auth(token.trim());
        }
        let mut response = request.send().await?;
        ensure!(
            response.status() != StatusCode::UNAUTHORIZED,
            "it wants the token of --http-token-file or SAKIA_HTTP_TOKEN"
        );
        let mut page = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            page.extend_from_slice(&chunk);
            ensure!(page.len() <= PAGE_BYTES_MAX, "the answer is over 64 MiB");
        }
        let page = String::from_utf8(page).ok().filter(|page| page.contains("\nsakia_build_info{"));
        page.context("the answer is not the metrics of a Sakia broker")
    }
}
