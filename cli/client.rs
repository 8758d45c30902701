// TEMPORARY: the shapes that commands/access.rs builds, until it builds those of sakia-client.

use std::path::PathBuf;
use std::sync::Arc;

use sakia_state::proto::ScramMechanism;
use tokio_rustls::TlsConnector;

use crate::security::secret;

pub const TOKEN_VARIABLE: &str = "SAKIA_OAUTH_TOKEN";

#[derive(Clone)]
pub struct Access {
    pub tls: Option<TlsConnector>,
    pub login: Option<Login>,
    pub client_id: Option<String>,
}

#[derive(Clone)]
pub enum Login {
    Plain { user: String, password: String },
    Scram { mechanism: ScramMechanism, user: String, password: String },
    Token { file: Option<PathBuf> },
}

pub fn adapt(access: Arc<Access>) -> Arc<sakia_client::Access> {
    let Access { tls, login, client_id } = Arc::unwrap_or_clone(access);
    let login = login.map(|login| match login {
        Login::Plain { user, password } => sakia_client::Login::Plain { user, password },
        Login::Scram { mechanism, user, password } => sakia_client::Login::Scram { mechanism, user, password },
        Login::Token { file } => sakia_client::Login::Token(Box::new(move || {
            let token = secret("--oauth-token-file", file.as_deref(), TOKEN_VARIABLE);
            token.map(Option::unwrap_or_default).map_err(|error| format!("{error:#}"))
        })),
    });
    Arc::new(sakia_client::Access { tls, login, client_id })
}
