//! Who a client is, and what it may do. Nothing here knows a request, so any port can use it.
//!
//! | module | holds |
//! |---|---|
//! | `authorizer` | what the ACLs allow a principal |
//! | `opa` | asking an Open Policy Agent in their place |
//! | `session` | how far one connection is with logging in, and which requests that admits |
//! | `http` | a login by an `Authorization` header |
//! | `authenticator` | the server's side of each SASL mechanism |
//! | [`sasl`] | the mechanisms, the parsers of their messages, SCRAM's arithmetic, and decoys for unknown users |
//! | [`delegation`] | the secret of delegation tokens, and their HMACs |
//! | `jwt`, `jwks` | checking a bearer token, and keeping its issuer's keys |
//! | [`outbound`] | the HTTP client for an issuer or another registry |
//! | [`tls`] | TLS for a listener, which follows its files |
//! | `listener`, `subject` | a listener's name, TLS and kind of login; the name in a client's certificate |
//! | `refusals` | logging and counting failed logins |
//! | `cluster`, `config` | what this crate is given |
//!
//! No error or log line made here holds anything of a password, a proof or a token.

mod authenticator;
mod authorizer;
mod cluster;
mod config;
pub mod delegation;
mod http;
mod jwks;
mod jwt;
mod listener;
mod opa;
pub mod outbound;
mod refusals;
pub mod sasl;
mod session;
mod subject;
#[cfg(test)]
mod tests;
pub mod tls;

pub use authenticator::Authenticator;
pub use authorizer::{Authorizer, Operation, Principal, Resource, ResourceType};
pub use cluster::Cluster;
pub use config::SecurityConfig;
pub use http::{Authorization, HttpLogin, HttpRefusal};
pub use jwks::OauthConfig;
pub use listener::{Auth, Listener};
pub use opa::{Inquiry, OpaConfig, RequestHeader, Unanswered, Waiter};
pub use refusals::Refusals;
pub use sasl::Mechanism;
pub use sasl::decoy::DecoyKey;
pub use sasl::scram::{ScramClient, salted_password};
pub use session::{ANONYMOUS, Authenticated, Session};
