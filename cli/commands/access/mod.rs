//! How a client command logs in and uses TLS: by its flags, or else by a `client.properties`. A secret is never a
//! flag's value.

mod file;
mod jaas;
mod properties;
mod registry;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use rustls::ClientConfig;
use sakia_auth::Mechanism;
use sakia_client::{Access, Address, Login};
use sakia_registry::Client;
use sakia_state::proto::ScramMechanism;
use sakia_tls::{Pem, Trust, client_config_with, identity};

use self::file::{AUTHORITIES, CERTIFICATE, ClientFile, KEY, Layer};
use crate::secrets::secret;
use crate::settings::values;

const TOKEN_VARIABLE: &str = "SAKIA_OAUTH_TOKEN";

#[derive(Debug, Default, Args)]
pub(super) struct AccessFlags {
    /// A client.properties as Kafka's tools take it, for the brokers, the login and TLS; flags override it
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,

    /// Log in as this user, whose password is in SAKIA_PASSWORD or --password-file
    #[arg(long, global = true, value_name = "NAME", env = "SAKIA_USERNAME")]
    username: Option<String>,

    /// Log in with this delegation token, whose HMAC is in SAKIA_PASSWORD or --password-file
    #[arg(long, global = true, value_name = "ID", env = "SAKIA_TOKEN_ID")]
    token_id: Option<String>,

    /// A file that holds the password
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_PASSWORD_FILE")]
    password_file: Option<PathBuf>,

    /// PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER [default: SCRAM-SHA-256 with --username]
    #[arg(long, global = true, value_name = "NAME", env = "SAKIA_MECHANISM", value_parser = values::mechanism)]
    mechanism: Option<Mechanism>,

    /// Log in with the bearer token in this file, or else in SAKIA_OAUTH_TOKEN
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_OAUTH_TOKEN_FILE")]
    oauth_token_file: Option<PathBuf>,

    /// Use TLS [default: if --tls-ca or --client-cert is given]
    #[arg(long, global = true, value_name = "true|false", env = "SAKIA_TLS", value_parser = values::switch)]
    #[arg(num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    tls: Option<bool>,

    /// The authorities that sign the brokers' certificates, in PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_TLS_CA")]
    tls_ca: Option<PathBuf>,

    /// A certificate to show under mutual TLS, in PEM
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_CLIENT_CERT")]
    client_cert: Option<PathBuf>,

    /// Its private key [default: in the file of --client-cert]
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_CLIENT_KEY")]
    client_key: Option<PathBuf>,

    /// Only the commands that put a load on a cluster have a flag for it.
    #[arg(skip)]
    pub(super) client_id: Option<String>,
}

impl AccessFlags {
    /// Gives the brokers too: `bootstrap`, or else those of the file, if it has any.
    pub(super) fn load(&self, bootstrap: &[Address]) -> anyhow::Result<(Vec<Address>, Arc<Access>)> {
        let file = self
            .command_config
            .as_deref()
            .map(|path| ClientFile::read("--command-config", path))
            .transpose()?
            .unwrap_or_default();
        let bootstrap = if bootstrap.is_empty() { file.bootstrap()? } else { bootstrap.to_vec() };
        let tls = self.tls(&file)?.map(|config| Arc::new(config).into());
        let client_id = self.client_id.clone().or(file.client_id());
        Ok((bootstrap, Arc::new(Access { tls, login: self.login(&file)?, client_id, dial: None })))
    }

    fn tls(&self, file: &ClientFile) -> anyhow::Result<Option<ClientConfig>> {
        let implied = self.tls_ca.is_some() || self.client_cert.is_some() || self.client_key.is_some();
        if !self.tls.or(implied.then_some(true)).map_or_else(|| file.uses(Layer::Tls), Ok)? {
            return Ok(None);
        }
        self.tls_config(file).map(Some)
    }

    fn tls_config(&self, file: &ClientFile) -> anyhow::Result<ClientConfig> {
        file.check_tls()?;
        let pem = |flag: &str, path: &Option<PathBuf>, keys: &[&str]| match path {
            Some(path) => Pem::read(flag, path).map(Some),
            None => file.pem(keys),
        };
        let versions = file.tls_versions()?;
        let trust = match pem("--tls-ca", &self.tls_ca, AUTHORITIES)? {
            Some(authorities) => Trust::only(&authorities)?,
            None => Trust::system(),
        };
        ensure!(!trust.is_empty(), "there is no authority to trust; name one with --tls-ca");
        let trust = if file.checks_host_name()? { trust } else { trust.for_any_host() };
        let cert = pem("--client-cert", &self.client_cert, CERTIFICATE)?;
        // The file's key belongs to the file's certificate.
        let key = pem("--client-key", &self.client_key, if self.client_cert.is_some() { &[] } else { KEY })?;
        let shown = match (cert, key) {
            (None, None) => None,
            (None, Some(key)) => bail!("{key} needs --client-cert"),
            (Some(cert), key) => Some(identity(&cert, &file.unlock(key.as_ref().unwrap_or(&cert))?)?),
        };
        client_config_with(&versions, trust, shown)
    }

    fn login(&self, file: &ClientFile) -> anyhow::Result<Option<Login>> {
        let [user, token_id] = [&self.username, &self.token_id].map(|it| it.clone().filter(|it| !it.is_empty()));
        ensure!(
            user.is_none() || token_id.is_none(),
            "give --username or --token-id, not both; each is a variable too"
        );
        let is_delegated = token_id.is_some() || (user.is_none() && file.has_delegation_token());
        let user = user.or(token_id);
        let mechanism = match (self.mechanism, &user) {
            (Some(mechanism), _) => mechanism,
            (None, Some(_)) => {
                let takes_password = file.mechanism().ok().filter(|it| *it != Mechanism::OauthBearer);
                takes_password.unwrap_or(Mechanism::Scram(ScramMechanism::Sha256))
            }
            (None, None) if token(self.oauth_token_file.as_ref())?.is_some() => Mechanism::OauthBearer,
            (None, None) if file.uses(Layer::Sasl)? => file.mechanism()?,
            (None, None) => {
                ensure!(self.password_file.is_none(), "--password-file needs --username");
                return Ok(None);
            }
        };
        if mechanism == Mechanism::OauthBearer && !(is_delegated && user.is_some()) {
            let is_given = token(self.oauth_token_file.as_ref())?.is_some();
            return token_login(if is_given { self.oauth_token_file.clone() } else { file.token_file()? }).map(Some);
        }
        let password = secret("--password-file", self.password_file.as_deref(), "SAKIA_PASSWORD")?;
        let (file_user, file_password) =
            if user.is_some() && password.is_some() { (None, None) } else { file.credentials()? };
        let user = user.or(file_user.clone()).with_context(|| {
            format!("{} needs --username, or sasl.jaas.config in --command-config", mechanism.name())
        })?;
        let password = password.or(file_password.filter(|_| file_user.is_none_or(|name| name == user)));
        let password = password.context("the user needs a password, in SAKIA_PASSWORD or --password-file")?;
        password_login(mechanism, user, password, is_delegated).map(Some)
    }
}

/// For `--import-config`. Only the file counts, since the variables hold what commands use for this cluster.
pub fn source_access(path: Option<&Path>) -> anyhow::Result<Arc<Access>> {
    let file = path.map(|path| ClientFile::read("--import-config", path)).transpose()?.unwrap_or_default();
    let tls = AccessFlags::default().tls(&file)?.map(|config| Arc::new(config).into());
    let login = file.uses(Layer::Sasl)?.then(|| login_of(&file)).transpose()?;
    let client_id = file.client_id().or(Some("sakia-import".into()));
    Ok(Arc::new(Access { tls, login, client_id, dial: None }))
}

/// A client of another schema registry. `flag` names the file with its login and TLS.
pub fn registry_client(url: &str, flag: &str, path: Option<&Path>, timeout: Duration) -> anyhow::Result<Client> {
    registry::client(url, flag, path, timeout, |file| AccessFlags::default().tls_config(file))
}

fn login_of(file: &ClientFile) -> anyhow::Result<Login> {
    let mechanism = file.mechanism()?;
    if mechanism == Mechanism::OauthBearer {
        return token_login(Some(
            file.token_file()?
                .context("--import-config: OAUTHBEARER needs a file: URL in sasl.oauthbearer.token.endpoint.url")?,
        ));
    }
    let (user, password) = file.credentials()?;
    let (user, password) =
        user.zip(password).context("--import-config: give a user and a password in sasl.jaas.config")?;
    password_login(mechanism, user, password, file.has_delegation_token())
}

fn password_login(mechanism: Mechanism, user: String, password: String, is_delegated: bool) -> anyhow::Result<Login> {
    Ok(match mechanism {
        Mechanism::Scram(mechanism) if is_delegated => Login::Delegated { mechanism, id: user, hmac: password },
        Mechanism::Scram(mechanism) => Login::Scram { mechanism, user, password },
        _ if is_delegated => bail!("a delegation token needs --mechanism SCRAM-SHA-256 or SCRAM-SHA-512"),
        _ => Login::Plain { user, password },
    })
}

fn token_login(path: Option<PathBuf>) -> anyhow::Result<Login> {
    ensure!(token(path.as_ref())?.is_some(), "OAUTHBEARER needs --oauth-token-file or {TOKEN_VARIABLE}");
    let read = move || token(path.as_ref()).map(Option::unwrap_or_default).map_err(|error| format!("{error:#}"));
    Ok(Login::Token(Box::new(read)))
}

fn token(file: Option<&PathBuf>) -> anyhow::Result<Option<String>> {
    secret("--oauth-token-file", file.map(PathBuf::as_path), TOKEN_VARIABLE)
}
