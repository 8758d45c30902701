//! Certificates, keys and whom to trust, for listeners, client commands, the store and the issuer of tokens.
//!
//! | module | holds |
//! |---|---|
//! | `pem` | reading certificates and keys, and pairing them |
//! | `stores` | Java's key stores |
//! | `trust` | checking the other side's certificate |
//! | `pinned` | what is checked of a certificate that is itself trusted |
//! | `provider`, `curves` | ring's algorithms, and the ones that it lacks |
//! | `remedy` | what to do about a failed handshake |
//!
//! An error names the setting and the file at fault, and never repeats a file's content.

mod curves;
mod pem;
mod pinned;
mod provider;
mod remedy;
mod stores;
#[cfg(test)]
mod tests;
mod trust;

pub use pem::{Pem, identity};
pub use provider::provider;
pub use remedy::remedy;
pub use stores::StoreUse;
pub use trust::{Trust, client_config, client_config_with, server_config};
