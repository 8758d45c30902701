//! The settings of fleet health.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use sakia_client::Address;
use sakia_fleet::bus::{Endpoint, ZenohConfig};
use sakia_tls::Pem;

use super::values::List;

const CONFIG_MEBIBYTES_MAX: usize = 1;

#[derive(Debug, Clone, PartialEq, Args)]
pub struct FleetSettings {
    /// The Zenoh endpoint for observers and other brokers, or none; port 0 picks a free one
    #[arg(long, value_name = "ENDPOINT", default_value = "tcp/127.0.0.1:7447", value_parser = endpoint_or_none)]
    pub zenoh_listen: Listen,

    /// The Zenoh endpoint that other brokers are told [default: --zenoh-listen; for a wildcard, the peer host]
    #[arg(long, value_name = "ENDPOINT", value_parser = advertised)]
    pub zenoh_advertise: Option<Endpoint>,

    /// A Zenoh router at which to publish as well, or several with commas, of which one is used
    #[arg(long, value_name = "ENDPOINT", value_parser = endpoints)]
    pub zenoh_connect: Option<List<Endpoint>>,

    /// A Zenoh configuration, in JSON5 or YAML, for TLS and access control
    #[arg(long, value_name = "FILE")]
    pub zenoh_config: Option<PathBuf>,

    /// A prefix for every key, which keeps clusters on one bus apart
    #[arg(long, value_name = "BASE", value_parser = sakia_fleet::check_base)]
    pub zenoh_base: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Listen(pub Option<Endpoint>);

fn endpoint_or_none(text: &str) -> Result<Listen, &'static str> {
    if text.eq_ignore_ascii_case("none") { Ok(Listen(None)) } else { text.parse().map(Some).map(Listen) }
}

fn endpoints(text: &str) -> Result<List<Endpoint>, &'static str> {
    text.split(',').map(str::parse).collect::<Result<_, _>>().map(List)
}

fn advertised(text: &str) -> Result<Endpoint, &'static str> {
    Some(text.parse()?)
        .filter(|it| !is_wildcard(it))
        .ok_or("nobody can connect to a wildcard; give this machine's address")
}

pub fn is_wildcard(endpoint: &Endpoint) -> bool {
    Address { host: endpoint.host.clone(), port: endpoint.port }.is_wildcard()
}

/// Reads the file that `--zenoh-config` names: YAML if its extension says so, and otherwise JSON5.
pub fn read_zenoh_config(path: Option<&Path>) -> anyhow::Result<ZenohConfig> {
    // Zenoh would install a provider with fewer algorithms if it came first.
    sakia_tls::provider();
    let Some(path) = path else { return Ok(ZenohConfig::default()) };
    let is_yaml = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"));
    let parse = if is_yaml { ZenohConfig::from_yaml } else { ZenohConfig::from_json5 };
    let text = File::open(path).and_then(|file| sakia_text::read(file, CONFIG_MEBIBYTES_MAX));
    let text = text.with_context(|| format!("{}: cannot read the Zenoh configuration", path.display()))?;
    let config = parse(&text).with_context(|| path.display().to_string())?;
    check_identities(&config).with_context(|| path.display().to_string())?;
    Ok(config)
}

/// Zenoh does not say why a handshake failed, and refuses an authority's certificate even if it is the trusted one.
fn check_identities(config: &ZenohConfig) -> anyhow::Result<()> {
    for files in config.identities() {
        // A tool may share a configuration with brokers, whose files it neither has nor needs.
        if let [Ok(certificate), Ok(key)] = files.map(|(setting, path)| Pem::read(&setting, &path)) {
            sakia_tls::identity(&certificate, &key)?;
            certificate.refuse_authority()?;
        }
    }
    Ok(())
}
