//! What a row of the table states, and how its handler is run.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures::future::BoxFuture;
use sakia_kernels::authz::RequestKind;
use sakia_protocol::guard;
use sakia_protocol::protocol::Request;
use sakia_protocol::reply::Reply;
use sakia_records::Rope;

use super::cost::ReplyCost;
use crate::call::{Answer, Call, Close, FutureAnswer, Loan, Permissions, Quota, WORK_BYTES_FREE};

/// Everything that the server knows of an API.
pub(crate) struct Api {
    pub key: i16,
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
    pub(super) other_versions: OtherVersions,
    pub access: Access,
    /// The memory that each element of a request's arrays takes while the request is served.
    pub(super) element_bytes: usize,
    pub quota: Quota,
    pub handler: Handler,
}

/// What a version that is not served gets. The functions are given the whole frame, which the guard has not seen.
pub(super) enum OtherVersions {
    Close,
    /// Older versions are advertised all the same, and get this answer. Newer ones close the connection.
    RefuseOlder(fn(&Call, &[u8]) -> Answer),
    RefuseAll(fn(&Call, &[u8]) -> Answer),
}

pub(crate) enum Access {
    /// It may precede a login, as this step.
    BeforeLogin(RequestKind),
    /// It needs a login, and its handler checks these permissions and no others.
    Needs(Permissions),
}

/// A handler, by how it is ordered among the other requests of its connection. It is given a request's body.
pub(crate) enum Handler {
    /// It begins when the requests before it have been answered, and holds up those after it.
    InTurn(fn(Call, Bytes) -> FutureAnswer),
    /// Its first half runs as soon as it is read, and gives the second half. The next request is read in between.
    /// Thousands may wait at once, so even a small one is read into borrowed memory.
    Overlapping(fn(Call, Bytes) -> BoxFuture<'static, Result<FutureAnswer, Close>>),
    /// As `InTurn`, together with the small requests of its API and version that have arrived behind it.
    Merged(fn(Vec<(Call, Bytes)>) -> FutureAnswer),
}

/// A row of the table. Every part but `others` is required, and the guard must know the request's shape.
macro_rules! api {
    (
        $request:ident $versions:expr, $(others: $others:expr,)?
        access: $access:tt,
        cost: ($element_bytes:expr, $reply:expr, $quota:expr),
        $order:ident: $handler:expr
    ) => {
        Api {
            key: const { $crate::apis::row::guarded_key::<$request>($versions) },
            name: stringify!($request).split_at(stringify!($request).len() - "Request".len()).0,
            versions: $versions,
            other_versions: api!(@others $($others)?),
            access: api!(@access $access),
            element_bytes: $element_bytes,
            quota: $quota,
            handler: api!(@handler $order, $request, $reply, $handler),
        }
    };
    (@others) => { OtherVersions::Close };
    (@others $others:expr) => { $others };
    (@access [before_login as $step:ident]) => { Access::BeforeLogin(sakia_kernels::authz::RequestKind::$step) };
    (@access [$($operation:ident on $resource:ident),*]) => {
        Access::Needs(&[$((sakia_auth::Operation::$operation, sakia_auth::ResourceType::$resource)),*])
    };
    (@handler InTurn, $request:ident, $reply:expr, $handler:expr) => {
        Handler::InTurn(|call, body| Box::pin($crate::apis::row::in_turn::<$request, _, _>(call, body, $reply, $handler)))
    };
    (@handler Overlapping, $request:ident, $reply:expr, $handler:expr) => {
        Handler::Overlapping(|call, body| {
            Box::pin($crate::apis::row::overlapping::<$request, _, _, _>(call, body, $reply, $handler))
        })
    };
    (@handler Merged, $request:ident, $reply:expr, $handler:expr) => {
        Handler::Merged(|requests| Box::pin($crate::apis::row::merged::<$request, _>(requests, $reply, $handler)))
    };
}
pub(super) use api;

pub(super) const fn guarded_key<R: Request>(versions: RangeInclusive<i16>) -> i16 {
    assert!(guard::has_shape(R::KEY, &versions), "describe these versions in sakia-protocol's guard/shapes first");
    R::KEY
}

impl Access {
    pub(crate) fn login_step(&self) -> RequestKind {
        match self {
            Access::BeforeLogin(step) => *step,
            Access::Needs(_) => RequestKind::Other,
        }
    }

    pub(crate) fn permissions(&self) -> Permissions {
        match self {
            Access::BeforeLogin(_) => &[],
            Access::Needs(permissions) => permissions,
        }
    }
}

impl Api {
    pub(super) fn advertised_versions(&self) -> RangeInclusive<i16> {
        match self.other_versions {
            OtherVersions::RefuseOlder(_) => 0..=*self.versions.end(),
            _ => self.versions.clone(),
        }
    }

    /// The answer to a frame of a version that is not served, if it gets one.
    pub(crate) fn refuse_version(&self, call: &Call, frame: &[u8]) -> Option<Answer> {
        match self.other_versions {
            OtherVersions::RefuseAll(refuse) => Some(refuse(call, frame)),
            OtherVersions::RefuseOlder(refuse) if self.advertised_versions().contains(&call.version) => {
                Some(refuse(call, frame))
            }
            _ => None,
        }
    }

    /// The memory that a frame takes once it is decoded, or 0 if that is too little to count.
    pub(crate) fn decoded_bytes(&self, frame: &[u8]) -> usize {
        // An element takes at least one byte, so a short frame need not be walked.
        if frame.len() * self.element_bytes <= WORK_BYTES_FREE {
            return 0;
        }
        guard::elements(frame) * self.element_bytes
    }
}

/// The handler gives `R::Response`, or something leaner that is encoded alike.
pub(super) async fn in_turn<R: Request, T: Reply, F: Future<Output = Result<T, Close>>>(
    call: Call,
    body: Bytes,
    cost: ReplyCost<R>,
    handler: fn(Call, R) -> F,
) -> Answer {
    let request: R = call.decode(body)?;
    let is_covered = prepare(&call, cost.foreseen_bytes(&call, &request)).await?;
    let frame = call.encode(handler(call.clone(), request).await?)?;
    cover(&call, &cost, is_covered, frame).await
}

/// The second half gives `None` for a request that takes no response. It asks only what the first half has asked.
pub(super) async fn overlapping<R, T, First, Second>(
    call: Call,
    body: Bytes,
    cost: ReplyCost<R>,
    handler: fn(Call, R) -> First,
) -> Result<FutureAnswer, Close>
where
    R: Request + 'static,
    T: Reply + Send,
    First: Future<Output = Result<Second, Close>>,
    Second: Future<Output = Result<Option<T>, Close>> + Send + 'static,
{
    let request: R = call.decode(body)?;
    let loan = call.services.memory.borrow_for_answer(cost.foreseen_bytes(&call, &request)).await?;
    let second_half = handler(call.clone(), request).await?;
    Ok(Box::pin(async move {
        let Some(response) = second_half.await? else { return Ok(None) };
        let frame = call.encode(response)?;
        cover(&call, &cost, keep(&call, loan), frame).await
    }))
}

/// The handler gives a response for each request, in their order. It asks within [`Call::run_until_answered`].
pub(super) async fn merged<R: Request<Response: Reply>, F: Future<Output = Result<Vec<R::Response>, Close>>>(
    bodies: Vec<(Call, Bytes)>,
    cost: ReplyCost<R>,
    handler: fn(Vec<(Call, R)>) -> F,
) -> Answer {
    let mut calls = Vec::new();
    let mut requests = Vec::new();
    let mut foreseen_bytes = 0;
    for (call, body) in bodies {
        let request: R = call.decode(body)?;
        foreseen_bytes += cost.foreseen_bytes(&call, &request);
        calls.push(call.clone());
        requests.push((call, request));
    }
    let Some(first) = calls.first() else { return Ok(None) };
    let is_covered = prepare(first, foreseen_bytes).await?;
    let mut frames = Rope::default();
    for (call, response) in calls.iter().zip(handler(requests).await?) {
        call.begin_acting()?;
        frames.append(call.encode(response)?.unwrap_or_default());
    }
    cover(first, &cost, is_covered, Some(frames)).await
}

/// Borrows the memory for a reply, and tells whether it took any. A client can make its request wait for its turn, by
/// not reading earlier replies, so one that needs any permission confirms its user now.
async fn prepare(call: &Call, foreseen_bytes: usize) -> Result<bool, Close> {
    let loan = call.services.memory.borrow_for_answer(foreseen_bytes).await?;
    if !call.permissions.is_empty() {
        call.confirm_user().await?;
    }
    Ok(keep(call, loan))
}

/// Keeps a loan until the reply has been written, and tells whether there is one.
fn keep(call: &Call, loan: Loan) -> bool {
    loan.map(|loan| call.loans.lock().push(Some(loan))).is_some()
}

/// Counts a finished reply against the memory until it has been written, unless something counts it already.
async fn cover<R>(call: &Call, cost: &ReplyCost<R>, is_covered: bool, frame: Option<Rope>) -> Answer {
    if !is_covered && !matches!(cost, ReplyCost::BoundedByHandler) {
        keep(call, call.services.memory.cover_reply(frame.as_ref().map_or(0, Rope::len)).await?);
    }
    Ok(frame)
}
