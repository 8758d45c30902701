//! `sakia user`: sets, lists and deletes users. A password is salted here, and never sent.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use sakia_auth::{Mechanism, salted_password};
use sakia_client::{Cluster, Error, check};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use sakia_protocol::messages::describe_user_scram_credentials_request::UserName;
use sakia_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use sakia_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};
use sakia_state::proto::ScramMechanism;

use super::connect::Connect;
use super::consent::{Consent, counted};
use crate::output;
use crate::secrets::secret_in;

/// Set, list and delete the users who log in with a password
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia user set alice --username admin
  sakia user list --username admin --tls-ca ca.pem")]
pub struct User {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Create a user, or change its password, which is asked for or read from standard input
    #[command(after_help = "Examples:\n  sakia user set alice\n  sakia user set alice --new-password-file alice.txt")]
    Set {
        /// Without User:
        name: String,

        /// Read the password from this file
        #[arg(long, value_name = "FILE")]
        new_password_file: Option<PathBuf>,

        /// How many times the password is hashed, from 4096 to 16384
        #[arg(long, value_name = "COUNT", default_value = "4096", value_parser = clap::value_parser!(i32).range(4096..=16384))]
        iterations: i32,
    },

    /// List the users and their mechanisms
    #[command(after_help = "Example:\n  sakia user list")]
    List,

    /// Delete a user, close its connections and end its delegation tokens; its ACLs stay
    #[command(after_help = "Example:\n  sakia user delete alice")]
    Delete {
        /// The user to delete
        name: String,

        /// Succeed if there is no such user
        #[arg(long)]
        if_exists: bool,

        #[command(flatten)]
        consent: Consent,
    },
}

impl User {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Set { name, new_password_file, iterations } => {
                ensure!(!name.starts_with("User:"), "give the user's name without User:");
                let password = new_password(new_password_file).context("cannot read the new password")?;
                let set = set(&mut self.connect.cluster().await?, &name, &password, iterations).await;
                set.with_context(|| format!("cannot set user {name:?}"))?;
                output::line(&format!("set the password of user {name}"))
            }
            Action::List => {
                let users = describe(&mut self.connect.cluster().await?, None).await.context("cannot list users")?;
                let rows = users.iter().flat_map(|user| user.credential_infos.iter().map(move |info| (user, info)));
                let rows = rows.map(|(user, info)| {
                    let mechanism = ScramMechanism::try_from(i32::from(info.mechanism)).unwrap_or_default();
                    [user.user.to_string(), Mechanism::Scram(mechanism).name().into(), info.iterations.to_string()]
                });
                output::table(["USER", "MECHANISM", "ITERATIONS"], rows)
            }
            Action::Delete { name, if_exists, consent } => {
                let deleted = delete(&mut self.connect.cluster().await?, &name, consent).await;
                match deleted.with_context(|| format!("cannot delete user {name:?}"))? {
                    true => output::line(&format!("deleted user {name}")),
                    false if if_exists => output::line(&format!("user {name} does not exist")),
                    false => bail!("user {name:?} does not exist; see: sakia user list"),
                }
            }
        }
    }
}

fn new_password(file: Option<PathBuf>) -> anyhow::Result<String> {
    if let Some(path) = file {
        return secret_in(std::fs::File::open(&path).with_context(|| path.display().to_string())?);
    }
    if !std::io::stdin().is_terminal() {
        return secret_in(std::io::stdin());
    }
    let terminal = console::Term::stderr();
    let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    let password = ask("New password: ")?;
    ensure!(ask("Again: ")? == password, "the two differ");
    secret_in(password.as_bytes())
}

/// A request for each mechanism would leave the old password half in place if the second failed.
async fn set(cluster: &mut Cluster, name: &str, password: &str, iterations: i32) -> Result<(), Error> {
    let upsertions = [ScramMechanism::Sha256, ScramMechanism::Sha512].map(|mechanism| {
        let salt = rand::random::<[u8; 16]>();
        ScramCredentialUpsertion::default()
            .with_name(name.to_owned().into())
            .with_mechanism(mechanism as i8)
            .with_iterations(iterations)
            .with_salted_password(salted_password(mechanism, password, &salt, iterations).into())
            .with_salt(salt.to_vec().into())
    });
    alter(cluster, AlterUserScramCredentialsRequest::default().with_upsertions(upsertions.into())).await
}

/// Returns whether there was such a user.
async fn delete(cluster: &mut Cluster, name: &str, consent: Consent) -> anyhow::Result<bool> {
    let found = match describe(cluster, Some(name)).await {
        Err(Error::Answered(ResponseError::ResourceNotFound, _)) => return Ok(false),
        found => found?,
    };
    let credentials = counted(found.iter().map(|user| user.credential_infos.len()).sum(), "credential");
    consent.ask(&format!(
        "This deletes user {name}, with {credentials}, and closes its connections. It also ends the delegation \
         tokens that the user owns or has created."
    ))?;
    let deletions = found.iter().flat_map(|user| &user.credential_infos).map(|info| {
        ScramCredentialDeletion::default().with_name(name.to_owned().into()).with_mechanism(info.mechanism)
    });
    alter(cluster, AlterUserScramCredentialsRequest::default().with_deletions(deletions.collect())).await?;
    Ok(true)
}

async fn alter(cluster: &mut Cluster, request: AlterUserScramCredentialsRequest) -> Result<(), Error> {
    cluster
        .ask(&request, |reply| {
            reply.results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
        .await
}

async fn describe(cluster: &mut Cluster, name: Option<&str>) -> Result<Vec<DescribeUserScramCredentialsResult>, Error> {
    let users = name.map(|name| vec![UserName::default().with_name(name.to_owned().into())]);
    cluster
        .ask(&DescribeUserScramCredentialsRequest::default().with_users(users), |reply| {
            check(reply.error_code, reply.error_message.as_deref())?;
            reply.results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref()))?;
            Ok(reply.results)
        })
        .await
}
