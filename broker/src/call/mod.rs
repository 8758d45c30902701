//! What a handler is given and returns. Nothing here knows a handler or the server.
//!
//! | module | holds |
//! |---|---|
//! | `services` | the parts of the broker that all requests use |
//! | `client`, `fetch_session`, `share_session` | what lasts for as long as a connection does |
//! | `authorize` | the questions that a handler asks of the ACLs |
//! | `inquiry` | how a handler runs when an Open Policy Agent answers them |
//! | `commands` | the one way by which a command leaves, with its author |
//! | `trims` | which trims go into the audit trail |
//! | `polls` | how long fetches wait, and which of them a commit wakes |
//! | `claims` | which members of a share group go on waiting |
//! | `held_back` | the producers that their own windows hold back |
//! | `steering` | which brokers a client is shown |
//! | `throttle`, `buckets`, `stopwatch` | client quotas |
//! | `memory` | how `--memory` is divided |
//! | `close` | the end of a connection, as an answer |
//! | `freshness` | the bound on how old the users and ACLs may be |

mod authorize;
mod buckets;
mod claims;
mod client;
mod close;
mod commands;
mod fetch_session;
mod freshness;
mod held_back;
mod inquiry;
mod memory;
mod polls;
mod services;
mod share_session;
mod steering;
mod stopwatch;
mod throttle;
mod trims;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sakia_auth::{Inquiry, Operation, ResourceType};
use sakia_protocol::messages::ResponseHeader;
use sakia_protocol::protocol::{Request, StrBytes};
use sakia_protocol::reply::Reply;
use sakia_records::Rope;
use sakia_state::Traffic;
use tokio::time::Instant;

pub(crate) use self::authorize::find_topic;
pub(crate) use self::claims::Claim;
pub(crate) use self::client::{Client, Software};
pub(crate) use self::close::Close;
pub(crate) use self::commands::{COMMAND_TIMEOUT, timed_out};
pub(crate) use self::fetch_session::Wanted;
pub(crate) use self::memory::{Loan, Memory, Pool, WORK_BYTES_FREE};
pub(crate) use self::polls::{READ_TIMEOUT, SCHEDULE_INTERVAL_MS, wait_deadline};
pub(crate) use self::services::Services;
pub(crate) use self::share_session::{CLOSING_EPOCH, Named, OPENING_EPOCH, SessionRequest};

/// A response frame with its length, or none for a request that takes no response.
pub(crate) type Answer = Result<Option<Rope>, Close>;

pub(crate) type FutureAnswer = BoxFuture<'static, Answer>;

/// Every permission that a handler may ask about.
pub(crate) type Permissions = &'static [(Operation, ResourceType)];

/// Which client quota an API counts against, beside that on request time.
#[derive(Clone, Copy)]
pub(crate) enum Quota {
    Unmetered,
    /// The server charges each request as it is read, and reads none while the client is deep in debt.
    Requests(Traffic),
    /// The handler charges what it sends, with [`Call::throttle`].
    Replies(Traffic),
    /// Its commands are charged the partitions that they create or delete. From this version on, a client in debt is
    /// refused. Before it, clients do not know the error, and are only muted.
    Mutations {
        strict_from: i16,
    },
    /// As `Mutations`, but a client in debt is always refused, and never muted.
    AutoCreations,
}

/// One request, apart from its body.
#[derive(Clone)]
pub(crate) struct Call {
    pub services: Arc<Services>,
    pub client: Arc<Client>,
    pub client_id: StrBytes,
    pub version: i16,
    pub correlation_id: i32,
    /// When it passed the login check.
    pub admitted: Instant,
    pub permissions: Permissions,
    /// Its questions, if an Open Policy Agent decides them.
    pub inquiry: Option<Arc<Inquiry>>,
    pub quota: Quota,
    /// Under [`Quota::Requests`], the `throttle_time_ms` for the response.
    pub throttle_ms: i32,
    /// Memory that stays borrowed until the reply has been written. At first it is the request's own.
    pub loans: Arc<Mutex<Vec<Loan>>>,
}

impl Call {
    /// The frame must have passed the guard.
    pub(crate) fn decode<R: Request>(&self, mut body: Bytes) -> Result<R, Close> {
        R::decode(&mut body, self.version)
            .map_err(|error| Close::because(format_args!("a request does not decode: {error}")))
    }

    pub(crate) fn encode(&self, mut reply: impl Reply) -> Answer {
        reply.throttle(self.settle());
        let encoded =
            reply.into_frame(&ResponseHeader::default().with_correlation_id(self.correlation_id), self.version);
        encoded.map(Some).map_err(|error| Close::because(format_args!("a response does not encode: {error}")))
    }
}
