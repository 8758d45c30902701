//! TLS from the settings of a listener or a client. Certificates and keys are `sakia-tls`'s subject.
//!
//! | module | holds |
//! |---|---|
//! | `server` | a listener's side, which follows its files |
//! | `client` | a client's side |

mod client;
mod server;

pub use sakia_tls::{Pem, Trust, client_config, identity, provider, remedy};

pub use self::client::connector;
pub use self::server::{TlsFiles, listener};
