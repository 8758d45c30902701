//! A connection to one broker that stays logged in.

use std::sync::Arc;
use std::time::Duration;

use sakia_wal::Host;
use tokio::time::Instant;

use crate::access::Access;
use crate::address::Address;
use crate::apis::Api;
use crate::error::Error;
use crate::transport::{Pending, Transport, connect};

const DEFAULT_CLIENT_ID: &str = "sakia";

/// After any error it must be dropped, since its replies no longer match its requests.
pub struct Connection {
    pub(crate) transport: Transport,
    access: Arc<Access>,
    host: Arc<dyn Host>,
    renew_login_at: Option<Instant>,
}

impl Connection {
    /// Connects and logs in. `timeout` limits each write and read. With `reply_bytes_max`, the broker is not trusted, and
    /// its replies must pass the guard.
    pub async fn open(
        address: &Address,
        timeout: Duration,
        reply_bytes_max: Option<usize>,
        access: Arc<Access>,
        host: Arc<dyn Host>,
    ) -> Result<Connection, Error> {
        let client_id = access.client_id.as_deref().unwrap_or(DEFAULT_CLIENT_ID);
        let socket = match &access.dial {
            Some(dial) => dial(address).ok_or_else(|| Error::Unavailable(format!("cannot connect to {address}")))?,
            None => connect(address, timeout, access.tls.as_ref()).await?,
        };
        let transport = Transport::open(socket, address, timeout, reply_bytes_max, client_id).await?;
        let mut connection = Connection { transport, access, host, renew_login_at: None };
        connection.log_in().await?;
        Ok(connection)
    }

    async fn log_in(&mut self) -> Result<(), Error> {
        if let Some(login) = &self.access.login {
            let began = Instant::now();
            let lifetime = login.perform(&mut self.transport, self.host.as_ref()).await?;
            self.renew_login_at = lifetime.and_then(|lifetime| began.checked_add(lifetime / 4 * 3));
        }
        Ok(())
    }

    pub async fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        let pending = self.send(request).await?;
        self.transport.receive(pending).await
    }

    pub(crate) async fn send<R: Api>(&mut self, request: &R) -> Result<Pending<R>, Error> {
        // A connection that is never idle cannot renew its login. The broker closes it, and it is opened again.
        if self.transport.is_idle() && self.renew_login_at.is_some_and(|at| at <= Instant::now()) {
            self.log_in().await?;
        }
        self.transport.send(request).await
    }
}
