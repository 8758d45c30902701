//! Setting up TLS from PEM files. An error names the setting at fault, and never repeats a file's content.
//!
//! | module | holds |
//! |---|---|
//! | `pem` | reading certificates and keys |
//! | `server` | a listener's side, which follows its files |
//! | `client` | a client's side |

mod client;
mod pem;
mod server;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use self::client::connector;
pub use self::pem::read_authorities;
pub use self::server::{TlsFiles, listener};

/// It is installed as the default too, for the HTTP client.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
    let provider = rustls::crypto::ring::default_provider();
    let _ = provider.clone().install_default();
    provider.into()
}
