//! How `--listeners` is written.

use std::path::PathBuf;

use sakia_auth::Auth;
use sakia_client::Address;

use super::values::{self, List};

const LISTENERS_MAX: usize = 16;
const FORM: &str =
    "write NAME://HOST:PORT, then any options, as in outside://0.0.0.0:9094?advertise=kafka:9094&auth=sasl";

/// One entry of `--listeners`.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedListener {
    pub name: String,
    pub listen: Address,
    pub own: ListenerOptions,
}

/// What a listener says for itself. It inherits the rest.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ListenerOptions {
    pub advertise: Option<Address>,
    pub auth: Option<Auth>,
    pub tls: Option<bool>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
}

pub(super) fn parse(text: &str) -> Result<List<NamedListener>, String> {
    let mut list: Vec<NamedListener> = Vec::new();
    for entry in text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()) {
        let named = parse_one(entry).map_err(|reason| format!("{entry}: {reason}"))?;
        if list.iter().any(|earlier| earlier.name == named.name) {
            return Err(format!("two listeners are named {}", named.name));
        }
        list.push(named);
    }
    if list.len() > LISTENERS_MAX { Err(format!("at most {LISTENERS_MAX} are allowed")) } else { Ok(List(list)) }
}

/// `--registry-listen` is a listener with no name, which is never advertised.
pub(super) fn parse_registry(text: &str) -> Result<NamedListener, String> {
    let mut named = parse_one(&format!("registry://{}", text.trim()))?;
    match named.own.advertise.replace(named.listen.clone()) {
        Some(_) => Err("clients are given the registry's URL, so it takes no advertise".into()),
        None => Ok(named),
    }
}

fn parse_one(entry: &str) -> Result<NamedListener, String> {
    let (name, rest) = entry.split_once("://").ok_or(FORM)?;
    let name = name.to_ascii_lowercase();
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_word || !(1..=64).contains(&name.len()) || name == "default" {
        return Err("a name is 1 to 64 letters, digits, - and _, and \"default\" is that of --listen".into());
    }
    let (listen, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut own = ListenerOptions::default();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=').ok_or(FORM)?;
        let repeated = match key.to_ascii_lowercase().replace('_', "-").as_str() {
            "advertise" => own.advertise.replace(values::advertised(value)?).is_some(),
            "auth" => own.auth.replace(values::auth(value)?).is_some(),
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
    Ok(NamedListener { name, listen: listen.parse()?, own })
}
