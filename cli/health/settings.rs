//! The settings of fleet health, and opening the broker's Zenoh listener.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::Args;
use sakia_fleet::bus::{Bus, Endpoint};
use sakia_fleet::export::Listener;

use crate::address::Address;

#[derive(Debug, Clone, PartialEq, Args)]
pub struct FleetSettings {
    /// The Zenoh endpoint for observers and other brokers, or none; port 0 picks a free one
    #[arg(long, value_name = "ENDPOINT", default_value = "tcp/127.0.0.1:7447", value_parser = endpoint_or_none)]
    zenoh_listen: Listen,

    /// The Zenoh endpoint that other brokers are told [default: --zenoh-listen; for a wildcard, the peer host]
    #[arg(long, value_name = "ENDPOINT", value_parser = advertised)]
    zenoh_advertise: Option<Endpoint>,

    /// A Zenoh router at which to publish as well, or several with commas, of which one is used
    #[arg(long, value_name = "ENDPOINT", value_parser = endpoints)]
    zenoh_connect: Option<Endpoints>,

    /// A Zenoh configuration, in JSON5 or YAML, for TLS and access control
    #[arg(long, value_name = "FILE")]
    zenoh_config: Option<PathBuf>,

    /// A prefix for every key, which keeps clusters on one bus apart
    #[arg(long, value_name = "BASE", value_parser = sakia_fleet::check_base)]
    zenoh_base: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
struct Listen(Option<Endpoint>);

#[derive(Debug, Clone, PartialEq)]
struct Endpoints(Vec<Endpoint>);

pub struct Listening {
    pub listener: Listener,
    /// An endpoint, or `none`.
    pub bound: String,
    /// Empty for none. Its host is no wildcard, and its port is never 0.
    pub advertised: String,
}

fn endpoint_or_none(text: &str) -> Result<Listen, &'static str> {
    if text.eq_ignore_ascii_case("none") { Ok(Listen(None)) } else { text.parse().map(Some).map(Listen) }
}

fn endpoints(text: &str) -> Result<Endpoints, &'static str> {
    text.split(',').map(str::parse).collect::<Result<_, _>>().map(Endpoints)
}

fn advertised(text: &str) -> Result<Endpoint, &'static str> {
    Some(text.parse()?)
        .filter(|it| !is_wildcard(it))
        .ok_or("nobody can connect to a wildcard; give this machine's address")
}

fn is_wildcard(endpoint: &Endpoint) -> bool {
    Address { host: endpoint.host.clone(), port: endpoint.port }.is_wildcard()
}

impl FleetSettings {
    /// `peer_host` is where other brokers reach this machine.
    pub fn listen(&self, peer_host: &str) -> anyhow::Result<Listening> {
        let routers = self.zenoh_connect.as_ref().map_or(&[][..], |Endpoints(endpoints)| endpoints);
        let bus = Bus::new(self.zenoh_config.as_deref(), self.zenoh_base.as_deref(), routers);
        let bus = bus.context("cannot use --zenoh-config")?;
        let bound = self.zenoh_listen.0.as_ref().map(with_free_port).transpose()?;
        let listener = Listener::open(bus, bound.as_ref());
        let listener = listener.context("cannot start Zenoh with this --zenoh-listen and --zenoh-config")?;
        let advertised = bound.as_ref().map(|bound| match &self.zenoh_advertise {
            Some(given) => Endpoint { port: if given.port == 0 { bound.port } else { given.port }, ..given.clone() },
            None if is_wildcard(bound) => Endpoint { host: peer_host.to_owned(), ..bound.clone() },
            None => bound.clone(),
        });
        let is_networked = !Endpoint { tls: false, host: peer_host.to_owned(), port: 0 }.is_loopback();
        if is_networked && routers.is_empty() && advertised.as_ref().is_some_and(Endpoint::is_loopback) {
            tracing::warn!("--zenoh-listen is on loopback, so observers here will miss the brokers of other hosts");
        }
        let bound = bound.map_or("none".into(), |bound| bound.to_string());
        Ok(Listening { listener, bound, advertised: advertised.map(|it| it.to_string()).unwrap_or_default() })
    }
}

/// Zenoh neither says which port it bound nor why it could not, so the port is tried first.
fn with_free_port(endpoint: &Endpoint) -> anyhow::Result<Endpoint> {
    let bound = TcpListener::bind((endpoint.host.as_str(), endpoint.port)).and_then(|socket| socket.local_addr());
    let bound = bound.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop what uses that port, or choose another",
            _ => "choose an address of this machine and a port above 1023",
        };
        anyhow!("cannot listen on {endpoint}: {error}; {remedy} with --zenoh-listen")
    })?;
    Ok(Endpoint { port: bound.port(), ..endpoint.clone() })
}
