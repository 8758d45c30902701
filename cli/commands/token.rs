//! `sakia token`: creates, lists, renews and expires delegation tokens.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sakia_auth::delegation;
use sakia_client::{Cluster, Error, check};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::create_delegation_token_request::CreatableRenewers;
use sakia_protocol::messages::describe_delegation_token_request::DescribeDelegationTokenOwner;
use sakia_protocol::messages::describe_delegation_token_response::DescribedDelegationToken;
use sakia_protocol::messages::{
    CreateDelegationTokenRequest, DescribeDelegationTokenRequest, ExpireDelegationTokenRequest,
    RenewDelegationTokenRequest,
};
use sakia_protocol::protocol::StrBytes;
use sakia_state::security::USER_PREFIX;

use super::acl::principal;
use super::connect::Connect;
use super::tree::{self, Fields, Node, fields};
use crate::output;
use crate::settings::values;

const USER: StrBytes = StrBytes::from_static_str("User");

/// Create, list, renew and expire delegation tokens, with which a job logs in as a user without its password
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia token create --username alice --renewer scheduler
  SAKIA_PASSWORD=HMAC sakia consume orders --token-id ID")]
pub struct Token {
    #[command(subcommand)]
    action: Action,

    /// Print JSON, with times in milliseconds
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Create a token, and print its id and its HMAC, which is its password
    #[command(after_help = "Examples:\n  sakia token create\n  sakia token create --owner alice --max-lifetime 12h")]
    Create {
        /// The user that it logs in as, which needs create-tokens on that user [default: you]
        #[arg(long, value_name = "USER", value_parser = user)]
        owner: Option<StrBytes>,

        /// Who may renew and expire it besides its owner; may be repeated
        #[arg(long, value_name = "USER", value_parser = user)]
        renewer: Vec<StrBytes>,

        /// No renewal takes it past this age [default: the longest that the broker allows]
        #[arg(long, value_name = "DURATION", value_parser = values::interval)]
        max_lifetime: Option<Duration>,
    },

    /// List the tokens that you may see and that have not expired
    #[command(after_help = "Examples:\n  sakia token list\n  sakia token list --user alice --json")]
    List {
        /// Only those that this user owns, has created or may renew; may be repeated
        #[arg(long, value_name = "USER", value_parser = user)]
        user: Vec<StrBytes>,

        /// Print their HMACs too, with which anyone can log in
        #[arg(long)]
        show_hmac: bool,
    },

    /// Let a token and its sessions go on, as its owner or a renewer
    #[command(after_help = "Example:\n  sakia token renew ID --for 6h")]
    Renew {
        /// As sakia token list shows it
        id: String,

        /// For how long from now [default: the longest that the broker allows]
        #[arg(long = "for", value_name = "DURATION", value_parser = values::interval)]
        period: Option<Duration>,
    },

    /// End a token and its sessions, as its owner or a renewer
    #[command(after_help = "Examples:\n  sakia token expire ID\n  sakia token expire ID --in 10m")]
    Expire {
        /// As sakia token list shows it
        id: String,

        /// After how long [default: at once]
        #[arg(long = "in", value_name = "DURATION", value_parser = values::interval)]
        period: Option<Duration>,
    },
}

impl Token {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        let report = match self.action {
            Action::Create { owner, renewer, max_lifetime } => {
                create(cluster, owner, renewer, max_lifetime).await.context("cannot create a token")?
            }
            Action::List { user, show_hmac } => {
                let tokens = describe(cluster, user).await.context("cannot list tokens")?;
                if tokens.iter().any(|token| token.hmac.is_empty()) {
                    output::note("Some were made with another secret than this broker's, and do not work on it.");
                }
                let json = self.json;
                fields! { tokens: Node::Table(tokens.len(), Box::new(move |index| row(&tokens[index], show_hmac, json))) }
            }
            Action::Renew { id, period } => {
                change(cluster, self.connect.user()?, &id, true, period).await.context("cannot renew the token")?
            }
            Action::Expire { id, period } => {
                change(cluster, self.connect.user()?, &id, false, period).await.context("cannot expire the token")?
            }
        };
        tree::print(report, self.json)
    }
}

fn user(text: &str) -> Result<StrBytes, &'static str> {
    if text.contains(',') && !text.contains('=') {
        return Err("give one user, and repeat the flag for another");
    }
    Ok(principal(text)?.split_off(USER_PREFIX.len()).into())
}

/// Kafka's -1 asks for the default.
fn millis(duration: Option<Duration>) -> i64 {
    duration.map_or(-1, |duration| duration.as_millis().try_into().unwrap_or(i64::MAX))
}

/// These replies have a code and no message.
fn explain(code: i16) -> Result<(), Error> {
    use ResponseError::*;
    let reason = ResponseError::try_from_code(code).map(|error| match error {
        DelegationTokenAuthDisabled => "the broker has no secret; give all brokers --delegation-token-secret-file",
        DelegationTokenRequestNotAllowed => "that needs a login, and not one with a delegation token",
        DelegationTokenAuthorizationFailed => "no ACL or OPA policy allows this user create-tokens on the owner",
        DelegationTokenOwnerMismatch => "only its owner and its renewers may do that",
        DelegationTokenNotFound | DelegationTokenExpired => "it has expired",
        UnsupportedVersion => "tokens need bucket format 2; to raise it, run: sakia feature upgrade",
        InvalidRequest => "it has too many renewers, or their names are too long; the broker's log has the limits",
        PolicyViolation => "the cluster is at a limit, which the broker's log names",
        _ => "",
    });
    check(code, reason)
}

async fn create(
    cluster: &mut Cluster,
    owner: Option<StrBytes>,
    renewers: Vec<StrBytes>,
    max_lifetime: Option<Duration>,
) -> Result<Fields, Error> {
    let renewer = |name| CreatableRenewers::default().with_principal_type(USER).with_principal_name(name);
    let mut request = CreateDelegationTokenRequest::default()
        .with_renewers(renewers.into_iter().map(renewer).collect())
        .with_max_lifetime_ms(millis(max_lifetime));
    if owner.is_some() {
        request = request.with_owner_principal_type(Some(USER)).with_owner_principal_name(owner);
    }
    let token = cluster.ask(&request, |reply| explain(reply.error_code).map(|()| reply)).await?;
    Ok(fields! {
        id: token.token_id.as_str(),
        hmac: delegation::password(&token.hmac),
        owner: token.principal_name.as_str(),
        issued_ms: Node::TimeMs(token.issue_timestamp_ms),
        expires_ms: Node::TimeMs(token.expiry_timestamp_ms),
        renewable_until_ms: Node::TimeMs(token.max_timestamp_ms),
    })
}

/// With no users, it gives all.
async fn describe(cluster: &mut Cluster, users: Vec<StrBytes>) -> Result<Vec<DescribedDelegationToken>, Error> {
    let owner = |name| DescribeDelegationTokenOwner::default().with_principal_type(USER).with_principal_name(name);
    let owners = (!users.is_empty()).then(|| users.into_iter().map(owner).collect());
    let request = DescribeDelegationTokenRequest::default().with_owners(owners);
    let mut tokens = cluster.ask(&request, |reply| explain(reply.error_code).map(|()| reply.tokens)).await?;
    tokens.sort_by_key(|token| token.issue_timestamp);
    Ok(tokens)
}

fn row(token: &DescribedDelegationToken, show_hmac: bool, json: bool) -> Fields {
    let renewers = token.renewers.iter().map(|renewer| renewer.principal_name.as_str());
    let renewers: Node = if json { renewers.collect() } else { renewers.collect::<Vec<_>>().join(";").into() };
    let mut row = fields! {
        id: token.token_id.as_str(),
        owner: token.principal_name.as_str(),
        requester: token.token_requester_principal_name.as_str(),
        renewers: renewers,
        issued_ms: Node::TimeMs(token.issue_timestamp),
        expires_ms: Node::TimeMs(token.expiry_timestamp),
        renewable_until_ms: Node::TimeMs(token.max_timestamp),
    };
    if show_hmac {
        row.extend(fields! { hmac: (!token.hmac.is_empty()).then(|| delegation::password(&token.hmac)) });
    }
    row
}

/// The requests name a token by its HMAC, which must not be an argument. Whoever may change a token may look it up.
///
/// With the user's name, the broker need not decide about everyone else's tokens.
async fn change(
    cluster: &mut Cluster,
    user: Option<&str>,
    id: &str,
    renews: bool,
    period: Option<Duration>,
) -> anyhow::Result<Fields> {
    let token = describe(cluster, Vec::from_iter(user.map(sakia_protocol::text)))
        .await?
        .into_iter()
        .find(|token| token.token_id.as_str() == id);
    let hmac =
        token.context("it has expired, or this user is neither its owner nor a renewer; see: sakia token list")?.hmac;
    ensure!(!hmac.is_empty(), delegation::OTHER_SECRET);
    let expiry_ms = if renews {
        let request = RenewDelegationTokenRequest::default().with_hmac(hmac).with_renew_period_ms(millis(period));
        cluster.ask(&request, |reply| explain(reply.error_code).map(|()| reply.expiry_timestamp_ms)).await?
    } else {
        let request =
            ExpireDelegationTokenRequest::default().with_hmac(hmac).with_expiry_time_period_ms(millis(period));
        cluster.ask(&request, |reply| explain(reply.error_code).map(|()| reply.expiry_timestamp_ms)).await?
    };
    Ok(fields! { id: id, expires_ms: Node::TimeMs(expiry_ms) })
}
