//! How the client presents itself to brokers.

use std::fmt;

use tokio_rustls::TlsConnector;

use crate::login::Login;
pub use crate::transport::Dial;

/// The default is plain TCP and no login.
#[derive(Default)]
pub struct Access {
    pub tls: Option<TlsConnector>,
    pub login: Option<Login>,
    pub client_id: Option<String>,
    /// What the simulation has in the place of TCP.
    pub dial: Option<Dial>,
}

/// It holds secrets.
impl fmt::Debug for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Access").finish_non_exhaustive()
    }
}
