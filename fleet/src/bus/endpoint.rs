//! Zenoh's addresses, as people type them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// `tcp/HOST:PORT` or `tls/HOST:PORT`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub tls: bool,
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    /// Zenoh's own endpoints can carry settings, private keys among them. These are published, so they cannot.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write tcp/HOST:PORT or tls/HOST:PORT, as in tcp/127.0.0.1:7447";
        let (protocol, address) = text.trim().split_once('/').unwrap_or(("tcp", text.trim()));
        let tls = match protocol.to_ascii_lowercase().as_str() {
            "tcp" => false,
            "tls" => true,
            _ => return Err(FORM),
        };
        let (host, port) = address.rsplit_once(':').ok_or(FORM)?;
        let is_name = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(host) if host.parse::<std::net::Ipv6Addr>().is_ok() => host,
            None if (1..=253).contains(&host.len()) && is_name(host) => host,
            _ => return Err(FORM),
        };
        Ok(Endpoint { tls, host: host.to_owned(), port: port.parse().map_err(|_| FORM)? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Endpoint { tls, host, port } = self;
        let protocol = if *tls { "tls" } else { "tcp" };
        if host.contains(':') { write!(f, "{protocol}/[{host}]:{port}") } else { write!(f, "{protocol}/{host}:{port}") }
    }
}
