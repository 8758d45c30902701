//! `sakia schema`, and what `produce` and `consume` need of a registry.

pub(super) mod coding;
mod file;
mod import;
pub(super) mod registry;
mod subjects;

use std::path::PathBuf;

use clap::{Args, Subcommand};

use self::file::SchemaFile;
use self::registry::RegistryFlags;
use super::access::registry_client;
use super::connect::Connect;

/// Register, check, list, delete and import schemas
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia schema register orders-value order.avsc
  sakia schema list
  sakia schema import https://registry.example.com")]
pub struct Schema {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,

    #[command(flatten)]
    registry: RegistryFlags,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List each subject's latest version, or all versions of one subject
    #[command(
        after_help = "Examples:\n  sakia schema list --prefix orders\n  sakia schema list orders-value --deleted"
    )]
    List(subjects::List),

    /// Print a schema
    #[command(
        after_help = "Examples:\n  sakia schema show orders-value --version 2\n  sakia schema show --id 17 --json"
    )]
    Show(subjects::Show),

    /// Register a schema as a subject's next version, unless the subject has it already
    #[command(after_help = "Examples:
  sakia schema register orders-value order.avsc
  sakia schema register orders-value order.proto --reference money.proto=money.proto:1")]
    Register(SchemaFile),

    /// Say whether a schema is compatible with a subject; exits with 1 if not
    #[command(after_help = "Example:\n  sakia schema check orders-value order.avsc")]
    Check(SchemaFile),

    /// Hide a subject or a version, whose ids go on working; or delete it permanently
    #[command(after_help = "Examples:
  sakia schema delete orders-value --version 3
  sakia schema delete orders-value --permanent")]
    Delete(subjects::Delete),

    /// Show or set the compatibility level and the mode
    #[command(after_help = "Examples:
  sakia schema config orders-value --compatibility FULL_TRANSITIVE
  sakia schema config --mode READONLY")]
    Config(subjects::Config),

    /// Copy another registry into the cluster's own, whatever --registry-url is, with its ids and versions; it can be repeated
    #[command(
        after_help = "Example:\n  sakia schema import https://registry.example.com --from-config registry.properties"
    )]
    Import {
        /// The registry to copy, which is only read
        url: String,

        /// A properties file with its login and TLS, such as basic.auth.user.info=USER:PASSWORD
        #[arg(long, value_name = "FILE")]
        from_config: Option<PathBuf>,
    },
}

impl Schema {
    pub async fn run(self) -> anyhow::Result<()> {
        let Schema { action, connect, registry } = self;
        let registry = registry.client(&connect);
        match action {
            Action::List(list) => list.run(&registry.await?).await,
            Action::Show(show) => show.run(&registry.await?).await,
            Action::Register(file) => file.register(&registry.await?).await,
            Action::Check(file) => file.check(&registry.await?).await,
            Action::Delete(delete) => delete.run(&registry.await?).await,
            Action::Config(config) => config.run(&registry.await?).await,
            // While brokers still validate against the source, SAKIA_REGISTRY_URL names it, and so cannot be the target.
            Action::Import { url, from_config } => {
                let source = registry_client(&url, "--from-config", from_config.as_deref(), connect.timeout)?;
                import::run(&source, &registry::of_cluster(&connect).await?).await
            }
        }
    }
}
