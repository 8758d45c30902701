//! Logins, tokens, TLS and authorization.
