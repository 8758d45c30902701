//! The issuer's keys: fetched at intervals, and again when a token names one that is not known.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use reqwest::Url;
use sakia_kernels::oauth::{JwksAdmission, JwksFacts, KeyFetch, jwks_cache_admission};
use sakia_tls::Trust;
use tokio::time::{Instant, sleep, sleep_until};

use crate::jwt::{self, Expected, Key};
use crate::sasl::{Identity, Rejected};
use crate::{Cluster, outbound};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// However many made-up key ids arrive, the issuer is asked no more often than this.
const FETCH_INTERVAL_MIN: Duration = Duration::from_secs(2);
const JWKS_BYTES_MAX: usize = 1 << 20;
const NO_KEY: &str = "the token's key is not known or is past --oauth-jwks-max-age, and the JWKS cannot be fetched";

#[derive(Debug, Clone)]
pub struct OauthConfig {
    url: Url,
    client: reqwest::Client,
    expected: Expected,
    refresh: Duration,
    age_max: Duration,
}

impl OauthConfig {
    /// `trusted` takes the place of the system's authorities.
    pub fn new(
        url: &str,
        trusted: Option<Trust>,
        [issuer, audience, user_claim]: [String; 3],
        refresh: Duration,
        age_max: Duration,
    ) -> Result<OauthConfig, String> {
        let url = Url::parse(url).map_err(|error| format!("it is not a URL: {error}"))?;
        if url.scheme() != "https" && !(url.scheme() == "http" && outbound::is_local(&url)) {
            return Err(
                "whoever can change the keys can log in as anyone, so it must be https:// or on loopback".into()
            );
        }
        if url.password().is_some() {
            return Err("a JWKS is public, so its URL takes no password".into());
        }
        let client = outbound::trusting(&url, trusted, "--oauth-ca", FETCH_TIMEOUT)?;
        Ok(OauthConfig { url, client, expected: Expected { issuer, audience, user_claim }, refresh, age_max })
    }
}

pub(crate) struct Jwks {
    config: OauthConfig,
    /// With when their fetch began. While the issuer is away they serve up to their maximum age.
    keys: Mutex<Option<(Instant, Arc<[Key]>)>>,
    /// When the last fetch began, and whether it succeeded. Held during a fetch.
    fetched: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

impl Jwks {
    pub(crate) fn new(config: OauthConfig) -> Jwks {
        Jwks { config, keys: Mutex::default(), fetched: Default::default() }
    }

    pub(crate) async fn keep_fresh(&self) {
        loop {
            self.refresh().await;
            sleep(self.config.refresh).await;
        }
    }

    pub(crate) async fn check(&self, token: &str, cluster: &dyn Cluster) -> Result<Identity, Rejected> {
        let token = jwt::parse(token)?;
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        let mut fetch = KeyFetch::NotTried;
        loop {
            let (began, keys) = self.keys.lock().clone().unzip();
            let keys = keys.unwrap_or_default();
            let verdict = token.verify(&keys, &self.config.expected, cluster.now().wall_ms);
            fetch = match jwks_cache_admission(JwksFacts {
                age_ms: began.map(|began| millis(began.elapsed())),
                age_max_ms: millis(self.config.age_max),
                has_key: verdict.is_some() || !token.may_need_other_than(&keys),
                fetch,
            }) {
                JwksAdmission::Judge => return Ok(verdict.ok_or("no key of the issuer has signed the token")??),
                JwksAdmission::Undecided => return Err(Rejected::Undecided(NO_KEY)),
                JwksAdmission::Fetch if self.refresh().await => KeyFetch::Succeeded,
                JwksAdmission::Fetch => KeyFetch::Failed,
            };
        }
    }

    /// Waits for a fetch that began after this call, which serves all who wait. Says whether it succeeded.
    async fn refresh(&self) -> bool {
        let asked = Instant::now();
        let mut fetched = self.fetched.lock().await;
        match *fetched {
            Some((began, succeeded)) if began >= asked => return succeeded,
            Some((began, _)) => sleep_until(began + FETCH_INTERVAL_MIN).await,
            None => {}
        }
        // Noted first, so that a client that hangs up in mid-fetch does not bring the next one forward.
        let began = Instant::now();
        let worked_before = fetched.is_none_or(|(_, succeeded)| succeeded);
        *fetched = Some((began, false));
        let result = self.fetch().await;
        *fetched = Some((began, result.is_ok()));
        metrics::counter!("sakia_jwks_fetches_total", "outcome" => if result.is_ok() { "ok" } else { "failed" })
            .increment(1);
        match result {
            Ok(keys) => *self.keys.lock() = Some((began, keys.into())),
            Err(error) if worked_before => {
                let remedy = sakia_tls::remedy(error.as_ref(), "--oauth-ca");
                tracing::warn!(error = format!("{error:#}"), remedy, "cannot fetch the keys at --oauth-jwks-url")
            }
            Err(_) => {}
        }
        *fetched == Some((began, true))
    }

    async fn fetch(&self) -> anyhow::Result<Vec<Key>> {
        let request = self.config.client.get(self.config.url.clone());
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "the answer is {}", response.status());
        let body = outbound::body(response, JWKS_BYTES_MAX).await?.context("it is over 1 MiB")?;
        jwt::keys_in(&body)
    }
}
