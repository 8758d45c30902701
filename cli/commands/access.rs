//! The flags with which a client command logs in and uses TLS. A secret is never a flag's value.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use sakia_auth::{Mechanism, tls};
use sakia_client::{Access, Login};
use sakia_state::proto::ScramMechanism;

use crate::secrets::secret;
use crate::settings::values;

const TOKEN_VARIABLE: &str = "SAKIA_OAUTH_TOKEN";

#[derive(Debug, Args)]
pub(super) struct AccessFlags {
    /// Log in as this user, whose password is in SAKIA_PASSWORD or --password-file
    #[arg(long, global = true, value_name = "NAME", env = "SAKIA_USERNAME")]
    username: Option<String>,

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
    pub(super) fn load(&self) -> anyhow::Result<Arc<Access>> {
        let implied = self.tls_ca.is_some() || self.client_cert.is_some() || self.client_key.is_some();
        let connector =
            || tls::connector(self.tls_ca.as_deref(), self.client_cert.as_deref(), self.client_key.as_deref());
        let tls = self.tls.unwrap_or(implied).then(connector).transpose()?;
        Ok(Arc::new(Access { tls, login: self.login()?, client_id: self.client_id.clone() }))
    }

    fn login(&self) -> anyhow::Result<Option<Login>> {
        let user = self.username.clone().filter(|name| !name.is_empty());
        let token_file = self.oauth_token_file.clone();
        let token = move || secret("--oauth-token-file", token_file.as_deref(), TOKEN_VARIABLE);
        let mechanism = match (self.mechanism, &user) {
            (Some(mechanism), _) => mechanism,
            (None, Some(_)) => Mechanism::Scram(ScramMechanism::Sha256),
            (None, None) if token()?.is_some() => Mechanism::OauthBearer,
            (None, None) if self.password_file.is_some() => bail!("--password-file needs --username"),
            (None, None) => return Ok(None),
        };
        if mechanism == Mechanism::OauthBearer {
            ensure!(token()?.is_some(), "OAUTHBEARER needs --oauth-token-file or {TOKEN_VARIABLE}");
            let read = move || token().map(Option::unwrap_or_default).map_err(|error| format!("{error:#}"));
            return Ok(Some(Login::Token(Box::new(read))));
        }
        let user = user.context("--mechanism needs --username")?;
        let password = secret("--password-file", self.password_file.as_deref(), "SAKIA_PASSWORD")?;
        let password = password.context("--username needs a password, in SAKIA_PASSWORD or --password-file")?;
        Ok(Some(match mechanism {
            Mechanism::Scram(mechanism) => Login::Scram { mechanism, user, password },
            _ => Login::Plain { user, password },
        }))
    }
}
