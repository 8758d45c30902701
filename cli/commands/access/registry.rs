//! How another schema registry is reached: its URL, and a properties file with its login and TLS.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::ClientConfig;
use sakia_registry::{Client, HttpAccess, HttpCredentials};
use url::Url;

use super::file::ClientFile;

/// `flag` names the file. No error repeats the URL, which may hold a password.
pub(super) fn client(
    url: &str,
    flag: &str,
    path: Option<&Path>,
    timeout: Duration,
    tls: impl FnOnce(&ClientFile) -> anyhow::Result<ClientConfig>,
) -> anyhow::Result<Client> {
    let url =
        Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
    let url = url.context("give one URL for the registry, such as https://registry.example.com:8081")?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    ensure!(
        !has_login,
        "a URL shows in the list of processes; put basic.auth.user.info=USER:PASSWORD in a file for {flag}"
    );
    let file = path.map(|path| ClientFile::read(flag, path)).transpose()?.unwrap_or_default().of_registry();
    let tls = match url.scheme() {
        "https" => tls(&file)?,
        _ => sakia_tls::client_config(sakia_tls::Trust::nobody(), None)?,
    };
    HttpAccess { login: login(&file, url.scheme() == "https")?, url, tls, timeout }.client()
}

fn login(file: &ClientFile, has_tls: bool) -> anyhow::Result<Option<HttpCredentials>> {
    const BASIC: &str = "basic.auth.user.info";
    const BEARER: &str = "bearer.auth.token";
    for (prefix, known, source) in [("basic.auth.", BASIC, "USER_INFO"), ("bearer.auth.", BEARER, "STATIC_TOKEN")] {
        let is_source = |key: &str| key.ends_with(".credentials.source") && file.get(key) == Some(source);
        file.refuse_others(prefix, |key| key == known || is_source(key))?;
    }
    if let Some(key) = file.keys("ssl.").next().filter(|_| !has_tls) {
        return Err(file.refusal(key, "has no effect, as the registry's URL does not begin with https://"));
    }
    match (file.get(BASIC).map(|info| info.split_once(':')), file.get(BEARER)) {
        (Some(_), Some(_)) => Err(file.refusal(BEARER, format_args!("is given beside {BASIC}; remove one"))),
        (Some(Some((user, password))), _) => {
            Ok(Some(HttpCredentials::Basic { user: user.into(), password: password.into() }))
        }
        (Some(None), _) => Err(file.refusal(BASIC, "must be USER:PASSWORD")),
        (None, token) => Ok(token.map(|token| HttpCredentials::Bearer(token.into()))),
    }
}
