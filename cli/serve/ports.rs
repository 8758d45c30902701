//! The ports for Kafka clients and for the schema registry, and how each is secured.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::anyhow;
use sakia_auth::delegation::DelegationConfig;
use sakia_auth::{Auth, DecoyKey, Listener, Mechanism, OauthConfig, OpaConfig, SecurityConfig, tls};
use sakia_broker::{Broker, Protocol};
use sakia_client::Address;
use sakia_state::proto::Endpoint;
use sakia_wal::Host;
use sakia_wal::bucket::Bucket;
use tokio::net::TcpListener;

use super::plan::{Plan, plan};
use crate::bind::{Bound, bind};
use crate::host::ThisHost;
use crate::secrets::secret;
use crate::settings::{SecuritySettings, Settings};

const PASSWORD_VARIABLE: &str = "SAKIA_SUPERUSER_PASSWORD";

/// The ports for clients, bound but not yet accepting, and what the broker must know to secure them.
pub struct Ports {
    /// That of `--listen` first.
    ports: Vec<Port>,
    config: SecurityConfig,
    superuser_password: Option<String>,
}

struct Port {
    socket: TcpListener,
    bound: SocketAddr,
    advertised: Address,
    listener: Arc<Listener>,
    encrypted: bool,
    protocol: Protocol,
}

impl Ports {
    pub async fn open(settings: &Settings) -> anyhow::Result<Ports> {
        let options = &settings.security;
        let plans = plan(settings)?;
        let has_auth = plans.iter().any(|plan| plan.auth != Auth::None);
        let config = SecurityConfig {
            authorizes: has_auth || options.opa_url.is_some(),
            opa: opa(options, has_auth)?,
            superusers: options.superuser.clone().map(|names| names.0).unwrap_or_default(),
            mechanisms: options.mechanisms(),
            reauth_interval: options.reauth_interval,
            decoy_key: DecoyKey::default(),
            oauth: oauth(options)?,
            delegation: delegation(options, &plans)?,
        };
        let superuser_password =
            secret("--superuser-password-file", options.superuser_password_file.as_deref(), PASSWORD_VARIABLE)?;
        anyhow::ensure!(
            superuser_password.is_none() || !config.superusers.is_empty(),
            "a superuser's password is given, but not its name; add --superuser NAME"
        );
        let mut ports = Vec::new();
        for plan in plans {
            let flag = match plan.protocol {
                Protocol::Registry => "--registry-listen",
                Protocol::Kafka if plan.name.is_empty() => "--listen",
                Protocol::Kafka => "--listeners",
            };
            let listener = listener(&plan)?;
            let Bound { socket, bound, advertised } = bind(flag, &plan.listen, plan.advertise.as_ref()).await?;
            ports.push(Port {
                socket,
                bound,
                advertised,
                listener,
                encrypted: plan.tls.is_some(),
                protocol: plan.protocol,
            });
        }
        ports.iter().for_each(|port| port.warn_if_exposed(&config));
        Ok(Ports { ports, config, superuser_password })
    }

    /// Clients must say who they are to learn the names of topics and groups.
    pub fn has_logins(&self) -> bool {
        self.config.authorizes
    }

    /// What the broker must know to secure these ports.
    pub async fn security(&self, bucket: &Bucket) -> anyhow::Result<SecurityConfig> {
        let mut config = self.config.clone();
        if self.ports.iter().any(|port| port.listener.auth == Auth::Sasl) {
            config.decoy_key = DecoyKey(bucket.secret_or_create(&ThisHost).await?.into());
        }
        Ok(config)
    }

    /// Where the clients of `--listen` are told to connect.
    pub fn advertised(&self) -> &Address {
        &self.ports[0].advertised
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let endpoint = |Port { listener, advertised, .. }: &Port| Endpoint {
            listener: listener.name.clone(),
            host: advertised.host.clone(),
            port: advertised.port.into(),
        };
        self.ports.iter().filter(|port| port.protocol == Protocol::Kafka).map(endpoint).collect()
    }

    /// A line for each port, such as `kafka: 127.0.0.1:9092`.
    pub fn lines(&self) -> Vec<String> {
        let line = |port: &Port| match port.protocol {
            Protocol::Kafka => format!("{}: {}", format!("kafka {}", port.listener.name).trim_end(), port.bound),
            Protocol::Registry => format!("registry: http{}://{}", if port.encrypted { "s" } else { "" }, port.bound),
        };
        self.ports.iter().map(line).collect()
    }

    /// A client command with no further flags can use `--listen`.
    pub fn is_open(&self) -> bool {
        !self.config.authorizes && !self.ports[0].encrypted
    }

    /// Makes the first user, and warns of a cluster that does not fit these settings.
    pub async fn prepare(&self, broker: &Broker) -> anyhow::Result<()> {
        if let Some((name, password)) = self.config.superusers.first().zip(self.superuser_password.as_ref()) {
            let made = broker.ensure_user(name, password).await;
            if !made.map_err(|reason| anyhow!("cannot make the superuser: {reason}"))? {
                tracing::warn!(
                    user = name,
                    "the superuser has another password, which stays; change it with: sakia user set"
                );
            }
        }
        let state = broker.node().state();
        let only_passwords =
            self.config.oauth.is_none() && self.ports.iter().all(|port| port.listener.auth == Auth::Sasl);
        let has_acls = state.acls().iter().next().is_some();
        if only_passwords && state.users().next().is_none() {
            tracing::warn!(
                "nobody can log in, as the cluster has no user; give --superuser NAME and {PASSWORD_VARIABLE}"
            );
        } else if self.config.opa.is_some() {
            if has_acls {
                tracing::warn!("the cluster has ACLs, but this broker does not read them, as it has an --opa-url");
            }
        } else if self.config.authorizes && !has_acls && self.config.superusers.is_empty() {
            tracing::warn!("everything is denied, as the cluster has no ACL; give --superuser NAME");
        } else if !self.config.authorizes && has_acls {
            tracing::warn!("the cluster has ACLs, but this broker lets everyone do everything; give it --auth");
        }
        Ok(())
    }

    pub fn serve(self, broker: &Arc<Broker>) {
        for Port { socket, listener, protocol, .. } in self.ports {
            tokio::spawn(Arc::clone(broker).serve(socket, listener, protocol));
        }
    }
}

impl Port {
    fn warn_if_exposed(&self, config: &SecurityConfig) {
        let listener = self.listener.label();
        let address = self.bound.to_string();
        let mut config = config.clone();
        // Basic sends a password as PLAIN does.
        config.mechanisms.extend((self.protocol == Protocol::Registry).then_some(Mechanism::Plain));
        if let Some(danger) = exposure(self.bound, self.listener.auth, self.encrypted, &config) {
            tracing::warn!(listener, address, "{danger}");
        }
    }
}

fn listener(plan: &Plan) -> anyhow::Result<Arc<Listener>> {
    let Some(files) = plan.tls.clone() else { return Ok(Listener::new(plan.name.clone(), plan.auth, None)) };
    let (listener, following) = tls::listener(plan.name.clone(), plan.auth, files, || ThisHost.now_ms())?;
    tokio::spawn(following);
    Ok(listener)
}

pub(super) fn exposure(
    bound: SocketAddr,
    auth: Auth,
    encrypted: bool,
    config: &SecurityConfig,
) -> Option<&'static str> {
    let sends_secrets = config.mechanisms.iter().any(|it| matches!(it, Mechanism::Plain | Mechanism::OauthBearer));
    match auth {
        _ if bound.ip().to_canonical().is_loopback() => None,
        Auth::None if config.authorizes => Some(
            "listening beyond loopback with no authentication: whoever reaches this port is User:ANONYMOUS, and may \
             do all that the ACLs or the policy allow that user",
        ),
        Auth::None => Some(
            "listening beyond loopback with no authentication: whoever reaches this port can read, write and delete \
             everything; give --auth sasl or --auth mtls",
        ),
        Auth::Sasl if !encrypted && sends_secrets => Some(
            "listening beyond loopback with no TLS: PLAIN passwords, tokens and records can be read on the network; \
             give --tls-cert and --tls-key",
        ),
        _ => None,
    }
}

fn opa(options: &SecuritySettings, has_auth: bool) -> anyhow::Result<Option<OpaConfig>> {
    let Some(url) = &options.opa_url else { return Ok(None) };
    let trust = |path| sakia_tls::Trust::only(&sakia_tls::Pem::read("--opa-ca", path)?);
    let trusted = options.opa_ca.as_deref().map(trust).transpose()?;
    let config = OpaConfig::new(url, trusted, options.opa_cache).map_err(|reason| anyhow!("--opa-url: {reason}"))?;
    if config.is_exposed() {
        tracing::warn!("--opa-url is beyond loopback with no TLS: whoever is on that network can allow anything");
    }
    if !has_auth {
        tracing::warn!(
            "no listener asks who a client is, so the policy of --opa-url sees all as ANONYMOUS; give --auth"
        );
    }
    Ok(Some(config))
}

fn delegation(options: &SecuritySettings, plans: &[Plan]) -> anyhow::Result<Option<DelegationConfig>> {
    let file = options.delegation_token_secret_file.as_deref();
    let Some(secret) = secret("--delegation-token-secret-file", file, "SAKIA_DELEGATION_TOKEN_SECRET")? else {
        return Ok(None);
    };
    anyhow::ensure!(
        plans.iter().any(|plan| plan.auth == Auth::Sasl && plan.protocol == Protocol::Kafka)
            && options.mechanisms().iter().any(|it| matches!(it, Mechanism::Scram(_))),
        "a secret for delegation tokens is given, but they log in with SCRAM, which no listener takes; add --auth sasl, \
         and have a SCRAM mechanism among --sasl-mechanisms"
    );
    let config =
        DelegationConfig::new(&secret, options.delegation_token_max_lifetime, options.delegation_token_expiry_time);
    config.map(Some).map_err(|reason| anyhow!("the secret for delegation tokens is too short: {reason}"))
}

fn oauth(options: &SecuritySettings) -> anyhow::Result<Option<OauthConfig>> {
    let (Some(url), Some(issuer), Some(audience)) =
        (&options.oauth_jwks_url, &options.oauth_issuer, &options.oauth_audience)
    else {
        return Ok(None);
    };
    let trust = |path| sakia_tls::Trust::only(&sakia_tls::Pem::read("--oauth-ca", path)?);
    let trusted = options.oauth_ca.as_deref().map(trust).transpose()?;
    let expected = [issuer, audience, &options.oauth_user_claim].map(String::clone);
    let config = OauthConfig::new(url, trusted, expected, options.oauth_jwks_refresh, options.oauth_jwks_max_age);
    config.map(Some).map_err(|reason| anyhow!("--oauth-jwks-url: {reason}"))
}
