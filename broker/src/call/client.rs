//! What handlers remember of one connection.

use parking_lot::Mutex;
use sakia_auth::Session;
use sakia_state::{LeaderEpoch, State, Traffic};
use sakia_wal::BatchOrder;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::fetch_session::FetchSession;
use super::memory::Pool;
use super::share_session::ShareSessions;
use super::stopwatch::Stopwatch;

const PARTITIONS_AHEAD_MAX: usize = 32_768;

pub(crate) struct Client {
    pub session: Session,
    pub(super) first_leader_epoch: LeaderEpoch,
    pub software: Mutex<Software>,
    /// Cancelled if the client stops sending while a request that does not overlap is served.
    pub hung_up: CancellationToken,
    pub batch_order: BatchOrder,
    /// Bounds the partitions whose produce responses are waiting.
    pub partitions_ahead: Pool,
    pub fetches: Mutex<FetchSession>,
    pub shares: Mutex<ShareSessions>,
    /// The group for which it last committed without being a member, and when.
    pub(super) outside_commit: Mutex<Option<(String, Instant)>>,
    pub(super) mute: Mutex<Option<Box<Mute>>>,
    pub stopwatch: Stopwatch,
}

/// What is known of the software that a client names in ApiVersions. So it is alike on all of the client's connections.
#[derive(Default)]
pub(crate) struct Software {
    /// Its name and version.
    pub named: Option<(String, String)>,
    pub is_librdkafka: bool,
    pub sees_aliases: bool,
    /// It follows a preferred read replica only to a listed one.
    pub reads_only_replicas: bool,
    /// It sends the records of a batch that is too large again, in smaller ones.
    pub splits_batches: bool,
}

/// Until when a connection is not read, and under which quota.
pub(super) struct Mute {
    pub until: Instant,
    pub traffic: Traffic,
    pub client_id: String,
    pub rate: f64,
}

impl Client {
    pub(crate) fn new(session: Session, state: &State) -> Self {
        Client {
            session,
            first_leader_epoch: state.leader_epoch(),
            software: Mutex::default(),
            hung_up: CancellationToken::new(),
            batch_order: BatchOrder::default(),
            partitions_ahead: Pool::new(PARTITIONS_AHEAD_MAX),
            fetches: Mutex::default(),
            shares: Mutex::default(),
            outside_commit: Mutex::default(),
            mute: Mutex::default(),
            stopwatch: Stopwatch::default(),
        }
    }
}
