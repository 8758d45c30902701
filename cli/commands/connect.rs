//! The flags of every command that talks to a running cluster.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::Args;
use sakia_client::{Access, Address, Cluster, Error, Login};

use super::access::AccessFlags;
use crate::host::ThisHost;
use crate::settings::values;

pub(super) const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

/// How to reach a cluster.
#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connect {
    /// Any broker of the cluster, or several with commas between them [default: from --command-config, or 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT", value_delimiter = ',', alias = "bootstrap-server")]
    #[arg(env = "SAKIA_BOOTSTRAP")]
    bootstrap: Vec<Address>,

    /// How long to keep trying while the cluster makes no progress
    #[arg(long, global = true, value_name = "DURATION", default_value = "60s", value_parser = values::interval)]
    pub(super) timeout: Duration,

    #[command(flatten)]
    pub(super) access: AccessFlags,

    #[arg(skip)]
    loaded: OnceLock<Loaded>,
}

/// Files are read once, since one may be a pipe.
struct Loaded {
    bootstrap: Vec<Address>,
    access: Arc<Access>,
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loaded").field("bootstrap", &self.bootstrap).finish_non_exhaustive()
    }
}

impl Connect {
    fn load(&self) -> Result<&Loaded, Error> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let (mut bootstrap, access) =
            self.access.load(&self.bootstrap).map_err(|error| Error::Fatal(format!("{error:#}")))?;
        if bootstrap.is_empty() {
            bootstrap.extend(DEFAULT_BOOTSTRAP.parse::<Address>());
        }
        Ok(self.loaded.get_or_init(|| Loaded { bootstrap, access }))
    }

    /// The user, if the login is with a password.
    pub(super) fn user(&self) -> Result<Option<&str>, Error> {
        Ok(match &self.load()?.access.login {
            Some(Login::Plain { user, .. } | Login::Scram { user, .. }) => Some(user),
            _ => None,
        })
    }

    pub(super) async fn cluster(&self) -> Result<Cluster, Error> {
        self.cluster_at(&self.load()?.bootstrap).await
    }

    pub(super) async fn cluster_at(&self, bootstrap: &[Address]) -> Result<Cluster, Error> {
        Cluster::connect(bootstrap, self.timeout, Arc::clone(&self.load()?.access), Arc::new(ThisHost)).await
    }
}
