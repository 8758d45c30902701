//! Binds a port.

use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::anyhow;
use sakia_client::Address;
use tokio::net::TcpListener;

pub struct Bound {
    pub socket: TcpListener,
    pub bound: SocketAddr,
    /// Where others are told to connect. Its port is never 0.
    pub advertised: Address,
}

/// Listens on `address`, which came from the setting `flag`. An advertised port of 0 stands for the bound port.
pub async fn bind(flag: &str, address: &Address, advertise: Option<&Address>) -> anyhow::Result<Bound> {
    let socket = TcpListener::bind((address.host.as_str(), address.port)).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop what uses that port, or choose another",
            ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose an address of this machine",
        };
        anyhow!("cannot listen on {address}: {error}; {remedy} with {flag}")
    })?;
    let bound = socket.local_addr()?;
    let mut advertised = advertise.unwrap_or(address).clone();
    if advertised.port == 0 {
        advertised.port = bound.port();
    }
    Ok(Bound { socket, bound, advertised })
}
