//! The settings for listeners, TLS and logins. A password is never one, since a flag shows in the list of processes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use sakia_auth::{Auth, Mechanism};

use super::listeners::{self, NamedListener};
use super::values::{self, List};

#[derive(Debug, Clone, PartialEq, Args)]
#[group(id = "security")]
pub struct SecuritySettings {
    /// How clients say who they are. With any but none, all is denied that no ACL allows
    #[arg(long, value_name = "none|sasl|mtls", default_value = "none", value_parser = values::auth)]
    pub auth: Auth,

    /// More listeners, with commas between: NAME://HOST:PORT?advertise=HOST:PORT&auth=sasl&tls=true
    #[arg(long, value_name = "LIST", value_parser = listeners::parse)]
    pub listeners: Option<List<NamedListener>>,

    /// Whether listeners speak TLS [default: if there is a --tls-cert]
    #[arg(long, value_name = "true|false", value_parser = values::switch)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub tls: Option<bool>,

    /// This broker's certificate and its chain, in PEM; read again whenever it changes
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// For mtls: the authorities that sign clients' certificates, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_client_ca: Option<PathBuf>,

    /// Who may do everything, with ; between several. The first is created, if SAKIA_SUPERUSER_PASSWORD is set
    #[arg(long, value_name = "NAME", value_parser = values::superusers)]
    pub superuser: Option<List<String>>,

    /// A file that holds that password instead
    #[arg(long, value_name = "FILE")]
    pub superuser_password_file: Option<PathBuf>,

    /// Which to accept [default: PLAIN,SCRAM-SHA-256,SCRAM-SHA-512, and OAUTHBEARER with --oauth-jwks-url]
    #[arg(long, value_name = "LIST", value_parser = values::mechanisms)]
    pub sasl_mechanisms: Option<List<Mechanism>>,

    /// How often SASL clients must log in again [default: only when a token expires]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    pub reauth_interval: Option<Duration>,

    /// Where the issuer of OAUTHBEARER tokens publishes its keys
    #[arg(long, value_name = "URL", value_parser = values::word)]
    pub oauth_jwks_url: Option<String>,

    /// What a token's iss must be
    #[arg(long, value_name = "TEXT")]
    pub oauth_issuer: Option<String>,

    /// What a token's aud must include
    #[arg(long, value_name = "TEXT")]
    pub oauth_audience: Option<String>,

    /// The claim that names the user
    #[arg(long, value_name = "CLAIM", default_value = "sub")]
    pub oauth_user_claim: String,

    /// How often the keys are fetched, and so how long a withdrawn one still works
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::interval)]
    pub oauth_jwks_refresh: Duration,

    /// For how long the keys that were fetched last still work while the issuer is away
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::interval)]
    pub oauth_jwks_max_age: Duration,

    /// The authorities to trust for --oauth-jwks-url, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub oauth_ca: Option<PathBuf>,

    /// The rule of an Open Policy Agent that decides in place of ACLs: http://HOST:8181/v1/data/kafka/authz/allow
    #[arg(long, value_name = "URL", value_parser = values::word)]
    pub opa_url: Option<String>,

    /// For how long its answers are used, and so how long a changed policy may take to hold
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::opa_cache)]
    pub opa_cache: Duration,

    /// The authorities to trust for --opa-url, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub opa_ca: Option<PathBuf>,

    /// Turns on delegation tokens: a file with the secret that all brokers share, or else SAKIA_DELEGATION_TOKEN_SECRET
    #[arg(long, value_name = "FILE")]
    pub delegation_token_secret_file: Option<PathBuf>,

    /// For how long a delegation token holds after it is created or renewed
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::interval)]
    pub delegation_token_expiry_time: Duration,

    /// The age past which no renewal takes a delegation token
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = values::interval)]
    pub delegation_token_max_lifetime: Duration,
}

impl SecuritySettings {
    pub fn mechanisms(&self) -> Vec<Mechanism> {
        let usable = |mechanism: &Mechanism| *mechanism != Mechanism::OauthBearer || self.oauth_jwks_url.is_some();
        self.sasl_mechanisms.clone().map_or_else(|| Mechanism::ALL.into_iter().filter(usable).collect(), |list| list.0)
    }

    /// Refuses a setting that would look like protection and give none.
    pub fn check(&self, auths: &[Auth]) -> anyhow::Result<()> {
        let oauth = [&self.oauth_jwks_url, &self.oauth_issuer, &self.oauth_audience].map(Option::is_some);
        ensure!(
            oauth == [true; 3] || (oauth == [false; 3] && !self.mechanisms().contains(&Mechanism::OauthBearer)),
            "OAUTHBEARER needs all of --oauth-jwks-url, --oauth-issuer and --oauth-audience"
        );
        ensure!(self.opa_ca.is_none() || self.opa_url.is_some(), "--opa-ca is given, but no --opa-url");
        let for_sasl = oauth[0] || self.sasl_mechanisms.is_some() || self.reauth_interval.is_some();
        ensure!(
            !for_sasl || auths.contains(&Auth::Sasl),
            "SASL is configured, but no listener uses it; add --auth sasl"
        );
        ensure!(
            self.tls_client_ca.is_none() || auths.contains(&Auth::MutualTls),
            "--tls-client-ca is given, but no listener asks for a certificate; add --auth mtls"
        );
        ensure!(
            self.superuser.is_none() || auths.iter().any(|auth| *auth != Auth::None),
            "--superuser is given, but no listener asks who a client is; add --auth sasl or --auth mtls"
        );
        Ok(())
    }
}
