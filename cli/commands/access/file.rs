//! A `client.properties`, in the Java client's keys or librdkafka's.
//!
//! A security setting is honoured or refused, and any other key that is not used here is ignored. An error names a key
//! and never its value, into which a stray backslash can pull the next line's secret.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use sakia_auth::Mechanism;
use sakia_client::Address;
use sakia_tls::{Pem, StoreUse};

use super::jaas;
use super::properties::{self, Property};
use crate::settings::values;

const FILE_MEBIBYTES_MAX: usize = 4;
const DEFAULT_PORT: u16 = 9092;
const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanism";
const JAAS: &str = "sasl.jaas.config";
const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";
const NAME_CHECK: &str = "ssl.endpoint.identification.algorithm";
const KEY_PASSWORD: &str = "ssl.key.password";
const VERIFICATION: &str = "enable.ssl.certificate.verification";

/// Where each part of TLS may be. A key that ends in `.location` names a file, and the others hold PEM.
pub(super) const AUTHORITIES: &[&str] =
    &["ssl.truststore.certificates", "ssl.truststore.location", "ssl.ca.pem", "ssl.ca.location"];
pub(super) const CERTIFICATE: &[&str] =
    &["ssl.keystore.certificate.chain", "ssl.certificate.pem", "ssl.certificate.location", "ssl.keystore.location"];
pub(super) const KEY: &[&str] = &["ssl.keystore.key", "ssl.key.pem", "ssl.key.location"];

/// The other keys of TLS that are honoured, or that make no difference. A store's type is told from its content.
const TLS_KEYS: &[&str] = &[
    NAME_CHECK,
    "ssl.enabled.protocols",
    "ssl.protocol",
    KEY_PASSWORD,
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.truststore.password",
    "ssl.truststore.type",
    "ssl.keymanager.algorithm",
    "ssl.trustmanager.algorithm",
    "ssl.secure.random.implementation",
    "ssl.client.auth",
];
const LOGIN_KEYS: &[&str] = &[MECHANISM, JAAS, "sasl.username", "sasl.password"];
/// These tune a login, or belong to a mechanism that is checked by itself.
const LOGIN_PREFIXES: &[&str] = &["sasl.kerberos.", "sasl.login.refresh.", "sasl.oauthbearer."];

/// The default is an empty file.
#[derive(Default)]
pub(super) struct ClientFile {
    path: PathBuf,
    properties: BTreeMap<String, Property>,
}

/// What `security.protocol` can turn on.
#[derive(Clone, Copy)]
pub(super) enum Layer {
    Tls,
    Sasl,
}

impl ClientFile {
    pub(super) fn read(flag: &str, path: &Path) -> anyhow::Result<ClientFile> {
        let text = File::open(path).and_then(|file| sakia_text::read(file, FILE_MEBIBYTES_MAX));
        let text = text.with_context(|| format!("{flag}: cannot read {}", path.display()))?;
        let mut file = ClientFile { path: path.to_owned(), properties: BTreeMap::new() };
        for property in properties::parse(&text).with_context(|| path.display().to_string())? {
            // Kafka would ignore `SECURITY_PROTOCOL`, and connect in the clear.
            let key = match property.key.trim().to_ascii_lowercase().replace(['_', '-'], ".") {
                key if key == "metadata.broker.list" => "bootstrap.servers".into(),
                key if key == "sasl.mechanisms" => MECHANISM.into(),
                key => key,
            };
            file.properties.insert(key, property);
        }
        file.refuse_others("security.", |key| key == PROTOCOL)?;
        if file.get("config.providers").is_some()
            && let Some(key) = file.keys("").find(|key| file.get(key).is_some_and(|value| value.contains("${")))
        {
            return Err(file.refusal(key, "needs config.providers, which are not supported; write the value itself"));
        }
        Ok(file)
    }

    /// Kafka trims a value, and an empty one is no value.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|property| property.value.trim_ascii()).filter(|value| !value.is_empty())
    }

    /// The keys that begin with `prefix` and have a value.
    pub(super) fn keys(&self, prefix: &str) -> impl Iterator<Item = &str> {
        self.properties.keys().map(String::as_str).filter(move |key| key.starts_with(prefix) && self.get(key).is_some())
    }

    fn origin(&self, key: &str) -> String {
        let line = self.properties.get(key).map(|property| format!("line {}: ", property.line)).unwrap_or_default();
        // With no separator after it, a key runs on into its value.
        let name = key.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').next().unwrap_or_default();
        format!("{}: {line}{name}", self.path.display())
    }

    pub(super) fn refusal(&self, key: &str, reason: impl Display) -> anyhow::Error {
        anyhow!("{} {reason}", self.origin(key))
    }

    pub(super) fn refuse_others(&self, prefix: &str, is_known: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        match self.keys(prefix).find(|key| !is_known(key)) {
            Some(key) => Err(self.refusal(key, "is not supported, and a security setting is never ignored; remove it")),
            None => Ok(()),
        }
    }

    pub(super) fn bootstrap(&self) -> anyhow::Result<Vec<Address>> {
        const KEY: &str = "bootstrap.servers";
        let listed = self.get(KEY).unwrap_or_default().split([',', ' ']).filter(|entry| !entry.is_empty());
        let address = |entry: &str| {
            // Both clients take a listener's name before the host, and librdkafka needs no port.
            let entry = entry.rsplit("://").next().unwrap_or(entry);
            entry.parse::<Address>().or_else(|error| format!("{entry}:{DEFAULT_PORT}").parse().map_err(|_| error))
        };
        let addresses = listed.map(address).collect::<Result<_, String>>();
        addresses.map_err(|error| self.refusal(KEY, format_args!("has a bad address: {error}")))
    }

    /// A file that is shared with a Kafka client has the registry's keys behind a prefix, and then only those count for TLS.
    pub(super) fn of_registry(mut self) -> ClientFile {
        const PREFIX: &str = "schema.registry.";
        if self.get(PROTOCOL).is_some() || self.keys("schema.registry.ssl.").next().is_some() {
            self.properties.retain(|key, _| !key.starts_with("ssl."));
        }
        let prefixed: Vec<_> = self.properties.extract_if(.., |key, _| key.starts_with(PREFIX)).collect();
        self.properties.extend(prefixed.into_iter().map(|(key, property)| (key[PREFIX.len()..].into(), property)));
        self
    }

    pub(super) fn client_id(&self) -> Option<String> {
        self.get("client.id").map(str::to_owned)
    }

    pub(super) fn uses(&self, layer: Layer) -> anyhow::Result<bool> {
        let (prefix, protocols) = match layer {
            Layer::Tls => ("ssl.", ["SSL", "SASL_SSL"]),
            Layer::Sasl => ("sasl.", ["SASL_PLAINTEXT", "SASL_SSL"]),
        };
        match (self.get(PROTOCOL).map(str::to_ascii_uppercase).as_deref(), self.keys(prefix).next()) {
            (Some(protocol @ ("PLAINTEXT" | "SSL" | "SASL_PLAINTEXT" | "SASL_SSL")), _) => {
                Ok(protocols.contains(&protocol))
            }
            (Some(_), _) => Err(self.refusal(PROTOCOL, "must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
            (None, None) => Ok(false),
            (None, Some(key)) => {
                Err(self.refusal(key, format_args!("has no effect without {PROTOCOL}={}", protocols.join(" or "))))
            }
        }
    }

    /// Fails for a setting of TLS that would not be honoured.
    pub(super) fn check_tls(&self) -> anyhow::Result<()> {
        if self.get(VERIFICATION).is_some_and(|value| values::switch(value) != Ok(true)) {
            let remedy = "remove it, and name the brokers' authority with ssl.ca.location";
            return Err(self.refusal(VERIFICATION, format_args!("cannot be turned off; {remedy}")));
        }
        for key in ["ssl.keystore.type", "ssl.truststore.type"] {
            let kind = self.get(key).map(str::to_ascii_uppercase);
            if !matches!(kind.as_deref(), None | Some("PEM" | "JKS" | "PKCS12")) {
                return Err(self.refusal(key, "is not supported; give PEM, JKS or PKCS12"));
            }
        }
        self.refuse_others("ssl.", |key| [AUTHORITIES, CERTIFICATE, KEY, TLS_KEYS].iter().any(|it| it.contains(&key)))
    }

    /// From the first of `keys` that is set.
    pub(super) fn pem(&self, keys: &[&str]) -> anyhow::Result<Option<Pem>> {
        let Some((key, value)) = keys.iter().find_map(|key| Some((*key, self.get(key)?))) else { return Ok(None) };
        if !key.ends_with(".location") {
            return Ok(Some(Pem::inline(&self.origin(key), &with_line_ends(value))));
        }
        // This is how librdkafka asks for the system's authorities.
        if (key, value) == ("ssl.ca.location", "probe") {
            return Ok(None);
        }
        let (password, purpose) = match keys == AUTHORITIES {
            true => ("ssl.truststore.password", StoreUse::Trust),
            false => ("ssl.keystore.password", StoreUse::Identity { key_password: self.get(KEY_PASSWORD) }),
        };
        Pem::read_store(&self.origin(key), Path::new(value), self.get(password), purpose).map(Some)
    }

    pub(super) fn unlock(&self, key: &Pem) -> anyhow::Result<Pem> {
        self.get(KEY_PASSWORD).map_or_else(|| Ok(key.clone()), |password| key.unlocked(password))
    }

    /// Whether a broker's certificate must name its host. Here an empty value is Java's way to say no.
    pub(super) fn checks_host_name(&self) -> anyhow::Result<bool> {
        match self.properties.get(NAME_CHECK).map(|it| it.value.trim_ascii().to_ascii_lowercase()).as_deref() {
            None | Some("https") => Ok(true),
            Some("" | "none") => Ok(false),
            Some(_) => Err(self.refusal(NAME_CHECK, "must be https, none or empty")),
        }
    }

    pub(super) fn tls_versions(&self) -> anyhow::Result<Vec<&'static rustls::SupportedProtocolVersion>> {
        const ENABLED: &str = "ssl.enabled.protocols";
        const NEWEST: &str = "ssl.protocol";
        let mut versions = vec![("TLSv1.2", &rustls::version::TLS12), ("TLSv1.3", &rustls::version::TLS13)];
        match self.get(NEWEST).map(str::to_ascii_uppercase).as_deref() {
            None | Some("TLS" | "SSL" | "TLSV1.3") => {}
            Some("TLSV1.2") => versions.truncate(1),
            Some(_) => return Err(self.refusal(NEWEST, "must be TLSv1.2 or TLSv1.3")),
        }
        if let Some(enabled) = self.get(ENABLED) {
            versions.retain(|(name, _)| enabled.split(',').any(|it| it.trim().eq_ignore_ascii_case(name)));
        }
        if versions.is_empty() {
            return Err(self.refusal(ENABLED, format_args!("must have TLSv1.2 or TLSv1.3, and none above {NEWEST}")));
        }
        Ok(versions.into_iter().map(|(_, version)| version).collect())
    }

    pub(super) fn mechanism(&self) -> anyhow::Result<Mechanism> {
        let fault = match self.get(MECHANISM) {
            Some(_) => "is not supported",
            None => "is not set, which means Kerberos, and that is not supported",
        };
        let mechanism = values::mechanism(self.get(MECHANISM).unwrap_or_default());
        mechanism.map_err(|known| self.refusal(MECHANISM, format_args!("{fault}; {known}")))
    }

    /// Whether the file's user and password are a delegation token's id and HMAC.
    pub(super) fn has_delegation_token(&self) -> bool {
        let value = self.get(JAAS).and_then(jaas::parse).and_then(|mut jaas| jaas.options.remove("tokenauth"));
        value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The user and the password, as far as the file gives them.
    pub(super) fn credentials(&self) -> anyhow::Result<(Option<String>, Option<String>)> {
        self.check_login(&[])?;
        let Some(text) = self.get(JAAS) else {
            return Ok((self.get("sasl.username").map(Into::into), self.get("sasl.password").map(Into::into)));
        };
        let form = r#"must be one module, as in: ...ScramLoginModule required username="NAME" password="SECRET";"#;
        let mut jaas = jaas::parse(text).ok_or_else(|| self.refusal(JAAS, form))?;
        if !matches!(jaas.module.as_str(), "PlainLoginModule" | "ScramLoginModule") {
            return Err(self.refusal(JAAS, "must name PlainLoginModule or ScramLoginModule"));
        }
        if self.has_delegation_token() && self.mechanism().is_ok_and(|it| !matches!(it, Mechanism::Scram(_))) {
            return Err(self.refusal(JAAS, "has tokenauth, and delegation tokens need a SCRAM mechanism"));
        }
        Ok((jaas.options.remove("username"), jaas.options.remove("password")))
    }

    /// The file of a bearer token, which the Java client takes as a `file:` URL in place of an issuer's.
    pub(super) fn token_file(&self) -> anyhow::Result<Option<PathBuf>> {
        let Some(url) = self.get(TOKEN_URL) else { return Ok(None) };
        let path = url.strip_prefix("file://").or(url.strip_prefix("file:"));
        let path = path
            .ok_or_else(|| self.refusal(TOKEN_URL, "must be a file: URL; or give a token with --oauth-token-file"))?;
        let is_kafkas = self.get(LOGIN_HANDLER).is_some_and(|it| it.ends_with(".OAuthBearerLoginCallbackHandler"));
        self.check_login(if is_kafkas { &[LOGIN_HANDLER] } else { &[] })?;
        let jaas = self.get(JAAS).and_then(jaas::parse);
        if jaas.is_some_and(|jaas| jaas.options.keys().any(|name| name.starts_with("extension_"))) {
            return Err(self.refusal(JAAS, "has SASL extensions, which are not supported"));
        }
        Ok(Some(path.into()))
    }

    fn check_login(&self, also_known: &[&str]) -> anyhow::Result<()> {
        self.refuse_others("sasl.", |key| {
            let is_tuning = key.ends_with(".ms") || LOGIN_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
            is_tuning || LOGIN_KEYS.contains(&key) || also_known.contains(&key)
        })
    }
}

/// PEM that was continued with backslashes has lost its line ends, and the Java client takes it so.
fn with_line_ends(pem: &str) -> String {
    let parts = pem.split("-----").enumerate().map(|(index, part)| match index % 2 {
        0 => part.replace([' ', '\t'], "\n"),
        _ => format!("\n-----{part}-----\n"),
    });
    parts.collect()
}
