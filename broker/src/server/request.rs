//! From a whole frame to its handler: the login check, the guard, and then what the API's row says.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_kernels::authz::{LoginPhase, RequestKind};
use sakia_protocol::guard;
use sakia_protocol::messages::{ApiKey, RequestHeader};
use sakia_protocol::protocol::Decodable;
use sakia_state::Traffic;
use tokio::io::AsyncRead;
use tokio::time::Instant;

use super::frame::{Frame, Prefix, Reader};
use crate::apis::{self, Api, Handler};
use crate::call::{Call, Close, FutureAnswer, Quota};

/// No more requests are merged once their bodies have this many bytes.
const MERGED_BYTES_MAX: usize = 64 << 10;

pub(super) struct Begun {
    pub call: Call,
    pub answer: FutureAnswer,
    /// The next request may begin before this one is answered.
    pub overlaps: bool,
}

pub(super) async fn begin(reader: &mut Reader<'_, impl AsyncRead + Unpin>, frame: Frame) -> Result<Begun, Close> {
    let (call, api, bytes) = admit(reader, frame).await?;
    let in_turn = |call, answer| Ok(Begun { call, answer, overlaps: false });
    if call.client.session.expects_bare_message() {
        return in_turn(call.clone(), Box::pin(apis::answer_bare_message(call, bytes)));
    }
    let Some(api) = api.filter(|api| api.versions.contains(&call.version)) else {
        let answer = api.and_then(|api| api.refuse_version(&call, &bytes));
        let answer = answer.unwrap_or_else(|| {
            let served = api.map(|it| format!("; versions {} to {} are", it.versions.start(), it.versions.end()));
            Err(Close(format!("it is not served{}", served.unwrap_or_default())))
        });
        return in_turn(call, Box::pin(std::future::ready(answer)));
    };
    let (call, body) = open(call, api, bytes)?;
    reader.ticket.identify(&call)?;
    match api.handler {
        Handler::InTurn(handler) if call.inquiry.is_some() => {
            in_turn(call.clone(), Box::pin(call.run_handler(handler, body)))
        }
        Handler::Overlapping(handler) if call.inquiry.is_some() => {
            Ok(Begun { answer: call.clone().run_handler(handler, body).await?, call, overlaps: true })
        }
        Handler::InTurn(handler) => in_turn(call.clone(), handler(call, body)),
        Handler::Overlapping(handler) => Ok(Begun { answer: handler(call.clone(), body).await?, call, overlaps: true }),
        Handler::Merged(handler) => {
            let mut merged_bytes = body.len();
            let mut requests = vec![(call.clone(), body)];
            while merged_bytes < MERGED_BYTES_MAX
                && reader.has_small(api.key, call.version)
                && let Some(Frame { bytes, .. }) = reader.read().await?
            {
                merged_bytes += bytes.len();
                // Only the first keeps its loans: to hold several and wait for more could wait for oneself.
                let (call, _, bytes) = admit(reader, Frame { bytes, loans: Vec::new() }).await?;
                requests.push(open(call, api, bytes)?);
            }
            in_turn(call, handler(requests))
        }
    }
}

/// The login check. It is the only place that makes a [`Call`], so no frame reaches a handler without it, and it comes
/// after the frame's last byte, however long that took.
async fn admit<S>(reader: &mut Reader<'_, S>, frame: Frame) -> Result<(Call, Option<&'static Api>, Bytes), Close> {
    let Prefix { key, version, correlation_id } = Prefix::of(&frame.bytes);
    let session = &reader.client.session;
    let api = apis::find(key);
    let step = match api {
        _ if session.expects_bare_message() => RequestKind::SaslAuthenticate,
        Some(api) => api.access.login_step(),
        None => RequestKind::Other,
    };
    session.admit(step).await.map_err(Close)?;
    // As in Kafka, logging in is exempt from the quota on request time.
    let is_metered = matches!(step, RequestKind::ApiVersions | RequestKind::Other)
        && matches!(session.phase(), LoginPhase::NotNeeded | LoginPhase::LoggedIn)
        && reader.services.node.state().has_quota_on(Traffic::Request);
    reader.client.stopwatch.switch(&**reader.services.node.host(), is_metered);
    let call = Call {
        services: Arc::clone(reader.services),
        client: Arc::clone(reader.client),
        client_id: Default::default(),
        version,
        correlation_id,
        admitted: Instant::now(),
        permissions: &[],
        inquiry: None,
        quota: Quota::Unmetered,
        throttle_ms: 0,
        loans: Arc::new(Mutex::new(frame.loans)),
    };
    Ok((call, api, frame.bytes))
}

/// Has the guard check a frame of a version that is served. Completes its call, and gives its body.
fn open(mut call: Call, api: &Api, mut bytes: Bytes) -> Result<(Call, Bytes), Close> {
    guard::check(&bytes).map_err(Close::because)?;
    let header_version = ApiKey::try_from(api.key).map_or(1, |key| key.request_header_version(call.version));
    let header = RequestHeader::decode(&mut bytes, header_version).map_err(Close::because)?;
    // A copy, since a slice would keep the whole frame alive for as long as the id is.
    call.client_id = header.client_id.map(|id| id.to_string()).unwrap_or_default().into();
    call.permissions = api.access.permissions();
    if api.access.login_step() == RequestKind::Other {
        call.begin_inquiry(api.key, header_version);
    }
    call.quota = api.quota;
    if let Quota::Requests(_) = api.quota {
        call.throttle_ms = call.throttle(bytes.len());
    }
    metrics::counter!("sakia_requests_total", "api" => api.name).increment(1);
    Ok((call, bytes))
}
