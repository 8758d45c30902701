//! Which listeners there are: that of `--listen`, and those of `--listeners` and `--registry-listen`, which inherit what they do not say.

use anyhow::{Context, bail, ensure};
use sakia_auth::Auth;
use sakia_auth::tls::TlsFiles;
use sakia_broker::Protocol;
use sakia_client::Address;

use crate::settings::{ListenerOptions, NamedListener, Settings};

#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    /// Empty for that of `--listen`.
    pub name: String,
    pub listen: Address,
    pub advertise: Option<Address>,
    pub auth: Auth,
    pub tls: Option<TlsFiles>,
    pub protocol: Protocol,
}

pub(super) fn plan(settings: &Settings) -> anyhow::Result<Vec<Plan>> {
    let own = ListenerOptions { advertise: settings.advertise.clone(), ..ListenerOptions::default() };
    let mut plans =
        vec![plan_one(&NamedListener { name: String::new(), listen: settings.listen.clone(), own }, settings)?];
    for named in settings.security.listeners.iter().flat_map(|list| &list.0) {
        plans.push(plan_one(named, settings).with_context(|| format!("--listeners: {}", named.name))?);
    }
    if let Some(registry) = &settings.registry_listen {
        plans.push(Plan { protocol: Protocol::Registry, ..plan_one(registry, settings).context("--registry-listen")? });
    }
    settings.security.check(&plans.iter().map(|plan| plan.auth).collect::<Vec<_>>())?;
    Ok(plans)
}

fn plan_one(NamedListener { name, listen, own }: &NamedListener, settings: &Settings) -> anyhow::Result<Plan> {
    let shared = &settings.security;
    ensure!(
        own.advertise.is_some() || !listen.is_wildcard(),
        "{listen} is a wildcard, which cannot be advertised; add ?advertise=HOST:{}",
        listen.port
    );
    let auth = own.auth.unwrap_or(shared.auth);
    let [cert, key, client_ca] =
        [(&own.cert, &shared.tls_cert), (&own.key, &shared.tls_key), (&own.client_ca, &shared.tls_client_ca)]
            .map(|(own, shared)| own.clone().or(shared.clone()));
    let is_mutual = auth == Auth::MutualTls;
    ensure!(is_mutual || own.client_ca.is_none(), "tls-client-ca is given, but auth is not mtls");
    ensure!(
        !is_mutual || client_ca.is_some(),
        "mtls needs --tls-client-ca, the authority that signs clients' certificates"
    );
    let encrypted = own.tls.or(own.cert.is_some().then_some(true)).or(shared.tls);
    let tls = match (encrypted.unwrap_or(cert.is_some() || key.is_some() || is_mutual), cert, key) {
        (true, Some(cert), Some(key)) => Some(TlsFiles { cert, key, client_ca: client_ca.filter(|_| is_mutual) }),
        (true, ..) => bail!("TLS needs both --tls-cert and --tls-key"),
        (false, ..) if is_mutual => bail!("mtls needs TLS, which is turned off"),
        (false, ..) => None,
    };
    // People who come from Kafka write the protocol where the name goes.
    let claims = |word: &str| name.split(['_', '-']).any(|part| part == word);
    ensure!(
        tls.is_some() || !(claims("ssl") || claims("tls")),
        "its name says TLS, but it has none; give --tls-cert and --tls-key"
    );
    ensure!(auth == Auth::Sasl || !claims("sasl"), "its name says SASL, but it has none; add ?auth=sasl");
    Ok(Plan {
        name: name.clone(),
        listen: listen.clone(),
        advertise: own.advertise.clone(),
        auth,
        tls,
        protocol: Protocol::Kafka,
    })
}
