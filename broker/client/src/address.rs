//! A host and a port, as people type them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// The host is a name or an IP address, without brackets.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Whether it means "every interface", which can be listened on but not connected to.
    pub fn is_wildcard(&self) -> bool {
        // Resolvers also take short forms of 0.0.0.0, such as "0".
        self.host.chars().all(|c| matches!(c, '0' | '.'))
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_unspecified())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write HOST:PORT, as in 127.0.0.1:9092 or [::1]:9092";
        if text.contains("://") {
            return Err(format!("it takes no scheme; {FORM}"));
        }
        let (host, port) = text.trim().rsplit_once(':').ok_or(FORM)?;
        let port = port.parse().map_err(|_| format!("the port must be a number up to 65535; {FORM}"))?;
        let is_name = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(host) if host.parse::<Ipv6Addr>().is_ok() => Ok(Address { host: host.to_owned(), port }),
            None if (1..=253).contains(&host.len()) && is_name(host) => Ok(Address { host: host.to_owned(), port }),
            _ => Err(format!("the host is missing or malformed; {FORM}")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
