//! Which listeners there are: that of `--listen`, and those of `--listeners`, which inherit what they do not say.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use sakia_broker::security::Auth;

use super::options::{self, List};
use super::tls::TlsFiles;
use crate::address::Address;
use crate::settings::{Settings, values};

const LISTENERS_MAX: usize = 16;
const FORM: &str =
    "write NAME://HOST:PORT, then any options, as in outside://0.0.0.0:9094?advertise=kafka:9094&auth=sasl";

/// One entry of `--listeners`.
#[derive(Debug, Clone, PartialEq)]
pub struct Named {
    name: String,
    listen: Address,
    own: Own,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Own {
    advertise: Option<Address>,
    auth: Option<Auth>,
    tls: Option<bool>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    /// Empty for that of `--listen`.
    pub name: String,
    pub listen: Address,
    pub advertise: Option<Address>,
    pub auth: Auth,
    pub tls: Option<TlsFiles>,
}

pub(super) fn parse(text: &str) -> Result<List<Named>, String> {
    let mut list: Vec<Named> = Vec::new();
    for entry in text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()) {
        let named = parse_one(entry).map_err(|reason| format!("{entry}: {reason}"))?;
        if list.iter().any(|earlier| earlier.name == named.name) {
            return Err(format!("two listeners are named {}", named.name));
        }
        list.push(named);
    }
    if list.len() > LISTENERS_MAX { Err(format!("at most {LISTENERS_MAX} are allowed")) } else { Ok(List(list)) }
}

fn parse_one(entry: &str) -> Result<Named, String> {
    let (name, rest) = entry.split_once("://").ok_or(FORM)?;
    let name = name.to_ascii_lowercase();
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_word || !(1..=64).contains(&name.len()) || name == "default" {
        return Err("a name is 1 to 64 letters, digits, - and _, and \"default\" is that of --listen".into());
    }
    let (listen, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut own = Own::default();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=').ok_or(FORM)?;
        let repeated = match key.to_ascii_lowercase().replace('_', "-").as_str() {
            "advertise" => own.advertise.replace(values::advertised(value)?).is_some(),
            "auth" => own.auth.replace(options::auth(value)?).is_some(),
            "tls" => own.tls.replace(values::switch(value)?).is_some(),
            "tls-cert" => own.cert.replace(value.into()).is_some(),
            "tls-key" => own.key.replace(value.into()).is_some(),
            "tls-client-ca" => own.client_ca.replace(value.into()).is_some(),
            _ => return Err("the options are advertise, auth, tls, tls-cert, tls-key and tls-client-ca".into()),
        };
        if repeated {
            return Err(format!("{key} is given twice"));
        }
    }
    Ok(Named { name, listen: listen.parse()?, own })
}

pub(super) fn plan(settings: &Settings) -> anyhow::Result<Vec<Plan>> {
    let own = Own { advertise: settings.advertise.clone(), ..Own::default() };
    let mut plans = vec![plan_one(&Named { name: String::new(), listen: settings.listen.clone(), own }, settings)?];
    for named in settings.security.listeners.iter().flat_map(|list| &list.0) {
        plans.push(plan_one(named, settings).with_context(|| format!("--listeners: {}", named.name))?);
    }
    settings.security.check(&plans.iter().map(|plan| plan.auth).collect::<Vec<_>>())?;
    Ok(plans)
}

fn plan_one(Named { name, listen, own }: &Named, settings: &Settings) -> anyhow::Result<Plan> {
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
    Ok(Plan { name: name.clone(), listen: listen.clone(), advertise: own.advertise.clone(), auth, tls })
}
