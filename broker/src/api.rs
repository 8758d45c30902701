//! The table of APIs. It drives dispatch, ApiVersions and the list in the docs, so nothing is advertised unserved.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use kafka_protocol::messages::{FetchRequest, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};
use parking_lot::Mutex;
use sakia_records::Rope;
use sakia_state::{Membership, NodeIds, State, Steering};
use sakia_wal::Unsettled;

use crate::connection::Client;
use crate::memory::Loan;
use crate::security::{Operation, ResourceType};
use crate::{Broker, groups, handlers, limits};

/// Every permission that a handler may ask about.
pub(crate) type Asks = &'static [(Operation, ResourceType)];

/// One request, apart from its body.
#[derive(Clone)]
pub(crate) struct Call {
    pub broker: Arc<Broker>,
    pub client: Arc<Client>,
    pub client_id: StrBytes,
    pub version: i16,
    pub correlation_id: i32,
    pub asks: Asks,
    /// Memory that stays borrowed until the reply has been written.
    pub loans: Arc<Mutex<Vec<Loan>>>,
}

/// The connection must close, for this reason. It is the one answer that tells a client nothing definite.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Close(pub String);

impl Close {
    pub(crate) fn because(reason: impl Display) -> Self {
        Close(reason.to_string())
    }
}

impl From<Unsettled> for Close {
    fn from(unsettled: Unsettled) -> Self {
        Close::because(unsettled)
    }
}

/// A response frame with its length, or none for a request that takes no response.
pub(crate) type Answer = Result<Option<Rope>, Close>;

/// What a handler gives.
pub(crate) trait Reply {
    fn into_frame(self, header: &ResponseHeader, version: i16) -> anyhow::Result<Rope>;
}

impl<R: Encodable + HeaderVersion> Reply for R {
    fn into_frame(self, header: &ResponseHeader, version: i16) -> anyhow::Result<Rope> {
        let header_version = R::header_version(version);
        let length = self.compute_size(version)? + header.compute_size(header_version)?;
        let mut frame = Vec::with_capacity(4 + length);
        frame.put_i32(length.try_into()?);
        header.encode(&mut frame, header_version)?;
        self.encode(&mut frame, version)?;
        Ok(frame.into())
    }
}

pub(crate) struct Api {
    pub key: i16,
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
    pub asks: Asks,
    /// Absent for Produce and OffsetCommit, which the connection begins itself so as to serve several at once.
    pub serve: Option<fn(Call, Bytes) -> BoxFuture<'static, Answer>>,
}

/// A row of the table: a request type, served at every version that the protocol crate has; its handler; and its
/// authorization, which is either the permissions that the handler checks or the word `anyone`.
macro_rules! api {
    ($request:ident => $handler:path, $asks:tt) => {
        $crate::api::Api::of::<$request>(
            stringify!($request),
            api!(@asks $asks),
            Some(|call, body| Box::pin($crate::api::serve(call, body, $handler))),
        )
    };
    ($request:ident, $asks:tt) => {
        $crate::api::Api::of::<$request>(stringify!($request), api!(@asks $asks), None)
    };
    (@asks anyone) => {
        &[]
    };
    (@asks [$($operation:ident on $resource:ident),+]) => {
        &[$(($crate::security::Operation::$operation, $crate::security::ResourceType::$resource)),+]
    };
}
pub(crate) use api;

impl Api {
    pub(crate) const fn of<R: Request>(
        name: &'static str,
        asks: Asks,
        serve: Option<fn(Call, Bytes) -> BoxFuture<'static, Answer>>,
    ) -> Api {
        let name = name.split_at(name.len() - "Request".len()).0;
        Api { key: R::KEY, name, versions: R::VERSIONS.min..=R::VERSIONS.max, asks, serve }
    }
}

pub(crate) fn apis() -> impl Iterator<Item = &'static Api> {
    handlers::APIS.iter().chain(groups::APIS)
}

/// The name of every API that is served, with its versions.
pub fn served_apis() -> impl Iterator<Item = (&'static str, RangeInclusive<i16>)> {
    apis().map(|api| (api.name, api.versions.clone()))
}

/// The handler gives `R::Response`, or something leaner that is encoded alike.
pub(crate) async fn serve<R: Request + 'static, T, F>(call: Call, body: Bytes, handler: fn(Call, R) -> F) -> Answer
where
    T: Reply,
    F: Future<Output = Result<T, Close>>,
{
    let (request, memory): (R, _) = (call.decode(body)?, &call.broker.memory);
    let foreseen = limits::reply_bytes(&request, call.version, &call.broker.node.state());
    let loan = memory.borrow_for_answer(foreseen).await?;
    let frame = call.encode(handler(call.clone(), request).await?)?;
    // A fetch has borrowed for its records already, before it read them.
    let is_covered = loan.is_some() || R::KEY == FetchRequest::KEY;
    let loan = if is_covered { loan } else { memory.cover_reply(frame.as_ref().map_or(0, Rope::len)).await? };
    call.loans.lock().push(loan);
    Ok(frame)
}

impl Call {
    /// The frame must have passed the guard.
    pub(crate) fn decode<R: Request>(&self, mut body: Bytes) -> Result<R, Close> {
        R::decode(&mut body, self.version)
            .map_err(|error| Close::because(format_args!("a request does not decode: {error}")))
    }

    pub(crate) fn encode(&self, reply: impl Reply) -> Answer {
        let encoded =
            reply.into_frame(&ResponseHeader::default().with_correlation_id(self.correlation_id), self.version);
        encoded.map(Some).map_err(|error| Close::because(format_args!("a response does not encode: {error}")))
    }

    /// Produce and Fetch must send this client elsewhere: the broker is stopping, or the client's own zone has got a
    /// broker since it connected. Any broker serves any partition, so nothing else would make it look again.
    pub(crate) fn must_move(&self) -> bool {
        let home_is_back = |zone: &str| {
            let state = self.broker.node.state();
            state.leader_epoch() > self.client.first_leader_epoch
                && state.members().any(|it| !it.draining && it.member.zone == zone && self.address_of(it).is_some())
        };
        self.broker.is_handing_over()
            || self
                .zone()
                .is_some_and(|zone| zone != self.broker.config.member.zone && !zone.is_empty() && home_is_back(zone))
    }

    /// The brokers among which this client's partitions are spread.
    pub(crate) fn steering<'state>(&self, state: &'state State, zone: Option<&str>) -> Steering<'state> {
        state.steering_on(&self.client.listener.name, zone)
    }

    /// The ids under which this client is shown each broker.
    pub(crate) fn node_ids(&self, state: &State) -> NodeIds {
        if self.client.sees_aliases.load(Ordering::Relaxed) { state.node_ids() } else { NodeIds::OWN }
    }

    /// The host and port at which this client reaches a broker, if that has the listener that the client came by.
    pub(crate) fn address_of(&self, member: &Membership) -> Option<(StrBytes, i32)> {
        member.member.endpoint(&self.client.listener.name).map(|at| (handlers::text(&at.host), at.port.cast_signed()))
    }

    /// The zone that the client names in its id, in Sakia's spelling or in one that people migrate with.
    pub(crate) fn zone(&self) -> Option<&str> {
        let mut words = self.client_id.split([',', ';', '&', ' ']);
        words.find_map(|word| {
            let (key, zone) = word.rsplit_once('=')?;
            let named =
                |name: &&str| key.strip_suffix(*name).is_some_and(|before| !before.ends_with(char::is_alphanumeric));
            ["zone", "ws_az", "diskless_az", "automq_az"].iter().any(named).then_some(zone)
        })
    }
}
