//! One connection to the schema registry's port: HTTP/1.1, with a listener's TLS and logins.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use sakia_auth::{ANONYMOUS, Auth, HttpLogin, HttpRefusal, Principal, RequestHeader, Unanswered};
use sakia_protocol::protocol::Request as _;
use sakia_protocol::registry::{BODY_BYTES_MAX, RegistryRequest, RegistryResponse};
use sakia_registry::error::{ApiError, BAD_REQUEST, NO_LOGIN, NOT_JSON, TOO_LARGE, UNAVAILABLE};
use sakia_registry::{CONTENT_TYPE, Caller, Turn, response};
use sakia_state::limits::Holder;
use sakia_state::proto::Actor;
use sakia_state::security::USER_PREFIX;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::connection::Connection;

/// A connection takes requests for this long. So an idle or stalled one ends, and a login is checked again.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
/// Time for the request that is under way then.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for a large token.
const HEAD_BYTES_MAX: usize = 64 << 10;
/// A smaller body needs no turn, so slow senders and readers of large ones hold up no serializer.
const BODY_BYTES_FREE: usize = 64 << 10;
const PLAIN_JSON: &str = "application/json";

/// A reply's bytes, with the turn that they keep until they have been written.
struct Counted {
    bytes: Vec<u8>,
    _turn: Option<Turn>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Exchange<'a> {
    connection: &'a Connection,
    certified: Option<String>,
    login: Mutex<Option<HttpLogin>>,
}

pub(super) async fn serve(connection: Connection, stream: impl AsyncRead + AsyncWrite) {
    let Some(tls) = connection.listener.tls() else { return serve_requests(&connection, stream, None).await };
    if let Some((stream, certified)) = connection.handshake(tls, stream).await {
        serve_requests(&connection, stream, certified).await;
    }
}

/// `certified` is the name in the client's certificate, on a listener that goes by that.
async fn serve_requests(connection: &Connection, stream: impl AsyncRead + AsyncWrite, certified: Option<String>) {
    let exchange = Exchange { connection, certified, login: Mutex::default() };
    let service = service_fn(|request| async { Ok::<_, Infallible>(exchange.respond(request).await) });
    let served =
        http1::Builder::new().max_buf_size(HEAD_BYTES_MAX).serve_connection(TokioIo::new(Box::pin(stream)), service);
    let mut served = pin!(served);
    let closing = &connection.services.closing;
    if !matches!(timeout(CONNECTION_TIMEOUT, closing.run_until_cancelled(served.as_mut())).await, Ok(Some(_))) {
        served.as_mut().graceful_shutdown();
        let _ = timeout(LAST_REQUEST_TIMEOUT, served).await;
    }
}

fn text_of<'a>(request: &'a Request<Incoming>, name: &HeaderName) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn refused_login(refusal: HttpRefusal) -> ApiError {
    match refusal {
        HttpRefusal::Failed(reason) => ApiError::new(NO_LOGIN, format_args!("Authentication failed: {reason}")),
        HttpRefusal::Undecided(reason) => ApiError::new(UNAVAILABLE, reason),
    }
}

impl Exchange<'_> {
    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let accepted = text_of(&request, &header::ACCEPT);
        let kind = if accepted.starts_with(PLAIN_JSON) { PLAIN_JSON } else { CONTENT_TYPE };
        let (answer, _turn) = match self.answer(request).await {
            Ok((body, turn)) => (Ok(body), turn),
            Err(error) => (Err(error), None),
        };
        let RegistryResponse { status, body } = response(answer);
        let mut reply = Response::new(Full::new(Bytes::from_owner(Counted { bytes: body, _turn })));
        *reply.status_mut() = StatusCode::from_u16(status as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        if reply.status() == StatusCode::UNAUTHORIZED {
            reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Sakia\""));
        }
        reply
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<(Vec<u8>, Option<Turn>), ApiError> {
        let Connection { services, ticket, listener, host, .. } = self.connection;
        let user = self.log_in(&request).await?;
        let client_id = text_of(&request, &header::USER_AGENT).to_owned();
        let holder = user.as_deref().map_or_else(|| Holder::client("", host), Holder::user);
        let name = user.unwrap_or(ANONYMOUS.into());
        ticket
            .identify_as(holder, || format!("{name}, on the registry's port at {host}"))
            .map_err(|close| ApiError::new(UNAVAILABLE, close.0))?;
        let too_slow = |_| ApiError::new(UNAVAILABLE, "The body took too long");
        let (request, _turn) = timeout(BODY_TIMEOUT, self.read(request, holder)).await.map_err(too_slow)??;
        ticket.confirm();
        self.confirm_acls().await?;
        let actor = Actor { principal: name.clone(), host: host.clone(), client_id, ..Actor::default() };
        let authorizer = &services.authorizer;
        let principal = Principal { name: &name, host, inquiry: None };
        // A policy sees the request as it would had it come by the Kafka port.
        let inquiry = authorizer.inquiry(principal, listener, || RequestHeader {
            client_id: actor.client_id.clone(),
            api_key: RegistryRequest::KEY,
            api_version: 0,
            header_version: 1,
            software: None,
        });
        let caller =
            Caller { authorizer, principal: Principal { inquiry: inquiry.as_ref(), ..principal }, holder, actor };
        let answer = || services.registry.answer(&caller, &request);
        let unanswered = |Unanswered(reason)| ApiError::new(UNAVAILABLE, format_args!("Not decided: {reason}"));
        let body = match &inquiry {
            Some(inquiry) => Box::pin(inquiry.run(&(), answer)).await.map_err(unanswered)??,
            None => answer().await?,
        };
        let busy = || ApiError::new(UNAVAILABLE, "Too many large replies are waiting to be read; try again");
        let turn = (body.len() > BODY_BYTES_FREE).then(|| services.large_replies.try_take(holder).ok_or_else(busy));
        Ok((body, turn.transpose()?))
    }

    async fn confirm_acls(&self) -> Result<(), ApiError> {
        let confirmed = timeout(BODY_TIMEOUT, self.connection.services.authenticator.has_recent_acls()).await;
        if confirmed == Ok(true) { Ok(()) } else { Err(ApiError::store_away()) }
    }

    /// The principal, unless the client is anonymous.
    async fn log_in(&self, request: &Request<Incoming>) -> Result<Option<String>, ApiError> {
        let Connection { services, listener, host, .. } = self.connection;
        if listener.auth != Auth::Sasl {
            return Ok(self.certified.as_ref().map(|name| format!("{USER_PREFIX}{name}")));
        }
        let offered = request.headers().get(header::AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        let mut kept = self.login.lock().await;
        if kept.is_some() {
            self.confirm_acls().await?;
        }
        let login = match kept.take().filter(|login| services.authenticator.still_holds(login, offered)) {
            Some(login) => login,
            None => services.authenticator.log_in_by_header(listener, host, offered).await.map_err(refused_login)?,
        };
        Ok(Some(kept.insert(login).principal.clone()))
    }

    async fn read(
        &self,
        request: Request<Incoming>,
        holder: Holder,
    ) -> Result<(RegistryRequest, Option<Turn>), ApiError> {
        let kind =
            text_of(&request, &header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let (head, mut body) = request.into_parts();
        // A web page can send the other types to any address, without asking the browser's leave.
        if !body.is_end_stream() && !kind.ends_with("json") && kind != "application/octet-stream" {
            return Err(ApiError::new(NOT_JSON, format_args!("Send the header Content-Type: {CONTENT_TYPE}")));
        }
        let too_large = || ApiError::new(TOO_LARGE, format_args!("A body has at most {BODY_BYTES_MAX} bytes"));
        if body.size_hint().lower() > BODY_BYTES_MAX as u64 {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        let mut turn = None;
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| ApiError::new(BAD_REQUEST, format_args!("The body cannot be read: {error}")))?;
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            if bytes.len() > BODY_BYTES_MAX {
                return Err(too_large());
            }
            if bytes.len() > BODY_BYTES_FREE && turn.is_none() {
                turn = Some(self.connection.services.large_requests.take(holder).await);
            }
        }
        let target = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        Ok((RegistryRequest { method: head.method.to_string(), target, body: bytes }, turn))
    }
}
