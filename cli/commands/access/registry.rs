//! How another schema registry is reached: its URL, and a properties file with its login and TLS.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::ClientConfig;
use sakia_registry::{Client, HttpAccess};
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
        _ => sakia_tls::client_config(sakia_tls::Trust::system(), None)?,
    };
    HttpAccess { login: file.http_login(url.scheme() == "https")?, url, tls, timeout }.client()
}
