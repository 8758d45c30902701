//! Reading request frames. A large frame is read only into borrowed memory, so a full pool stops the reading.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::Request;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::time::{Instant, timeout};

use super::Client;
use crate::Broker;
use crate::api::Close;
use crate::limits::{Usage, cover_decoding};
use crate::memory::Loan;

/// API key, version and correlation id.
pub(super) const PREFIX_BYTES: usize = 8;
/// The client id follows the prefix and its own length.
const CLIENT_ID_START: usize = PREFIX_BYTES + 2;
/// A frame up to this size is read before anything is borrowed, and only a Produce request borrows then.
const SMALL_BYTES: usize = 16 << 10;
/// What a request costs beyond its bytes while it waits.
const REQUEST_OVERHEAD: usize = 1024;
/// A large frame has stalled when its next part does not come.
const PARTS: usize = 8;
/// How long it may stall while others wait for the memory that it holds.
const CROWDED_PATIENCE: Duration = Duration::from_secs(1);
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Frame {
    /// At least [`PREFIX_BYTES`].
    pub bytes: Bytes,
    pub loans: Vec<Loan>,
}

/// Whether a frame of this API and version has begun to arrive, and is small enough to be read without borrowing.
pub(super) fn has_small(socket: &mut (impl AsyncBufRead + Unpin), key: i16, version: i16) -> bool {
    let Some(Ok(mut arrived)) = socket.fill_buf().now_or_never() else { return false };
    arrived.try_get_u32().is_ok_and(|length| length as usize <= SMALL_BYTES)
        && (arrived.try_get_i16().ok(), arrived.try_get_i16().ok()) == (Some(key), Some(version))
}

/// Reads the next frame, or `None` if the client has closed the connection, or left it idle, between frames.
pub(super) async fn read(
    socket: &mut (impl AsyncBufRead + Unpin),
    broker: &Broker,
    client: &Client,
) -> Result<Option<Frame>, Close> {
    let (memory, limits, usage) = (&broker.memory, &broker.config.limits, &client.usage);
    let mut muted = std::pin::pin!(usage.sit_out_mute(&broker.node));
    tokio::select! {
        biased;
        () = &mut muted => {}
        has_sent = async { matches!(socket.fill_buf().await, Ok([_, ..])) } => {
            if !has_sent {
                return Ok(None);
            }
            usage.ticket.offer();
            muted.await;
        }
    }
    match timeout(limits.idle_timeout, socket.fill_buf()).await {
        Ok(Ok([_, ..])) => {}
        Ok(_) => return Ok(None),
        Err(_) => {
            metrics::counter!("sakia_connections_idled_total").increment(1);
            return Ok(None);
        }
    }
    let start = timeout(limits.stall_timeout, read_start(socket, memory.frame_bytes_max())).await;
    let (mut bytes, length) = start.map_err(|_| stalled())??;
    let key = i16::from_be_bytes([bytes[0], bytes[1]]);
    if key == ProduceRequest::KEY {
        let client_id = bytes.get(CLIENT_ID_START..client_id_end(&bytes).min(bytes.len())).unwrap_or_default();
        client.sit_out_produce_debt(broker, &String::from_utf8_lossy(client_id)).await;
    }
    let mut loans = Vec::new();
    if bytes.len() < length {
        // Boxed, so that the many connections that are between frames do not carry room for it.
        loans.push(Box::pin(read_rest(socket, &mut bytes, length, broker, usage)).await?);
    } else if key == ProduceRequest::KEY {
        loans.push(memory.requests.borrow(length + REQUEST_OVERHEAD).await);
    }
    usage.ticket.confirm();
    loans.push(cover_decoding(&bytes, key, memory).await?);
    Ok(Some(Frame { bytes: bytes.into(), loans }))
}

/// Gives all of a small frame or the prefix of a large one, and its length. Of a Produce it gives the client id too.
async fn read_start(socket: &mut (impl AsyncBufRead + Unpin), length_max: usize) -> Result<(Vec<u8>, usize), Close> {
    let stated = socket.read_i32().await.map_err(cut_short)?;
    let Some(length) = usize::try_from(stated).ok().filter(|length| (PREFIX_BYTES..=length_max).contains(length))
    else {
        let hint = if stated >> 16 == 0x1603 { "; the client speaks TLS to a plaintext port" } else { "" };
        return Err(Close(format!(
            "a frame states {stated} bytes, and {PREFIX_BYTES} to {length_max} are allowed{hint}"
        )));
    };
    let goal = if length <= SMALL_BYTES { length } else { PREFIX_BYTES };
    let mut bytes = Vec::with_capacity(goal);
    fill(socket, &mut bytes, goal).await?;
    if bytes.starts_with(&ProduceRequest::KEY.to_be_bytes()) {
        fill(socket, &mut bytes, length.min(CLIENT_ID_START)).await?;
        let goal = client_id_end(&bytes).min(length).min(SMALL_BYTES);
        fill(socket, &mut bytes, goal).await?;
    }
    Ok((bytes, length))
}

/// Where the header says that its client id ends.
fn client_id_end(frame: &[u8]) -> usize {
    let stated = frame.get(PREFIX_BYTES..).and_then(|mut rest| rest.try_get_i16().ok());
    CLIENT_ID_START + stated.unwrap_or(0).max(0) as usize
}

async fn read_rest(
    socket: &mut (impl AsyncBufRead + Unpin),
    bytes: &mut Vec<u8>,
    length: usize,
    broker: &Broker,
    usage: &Usage,
) -> Result<Loan, Close> {
    let (memory, patience) = (&broker.memory, broker.config.limits.stall_timeout);
    let _place = memory.lanes.enter(length, usage.is_proven.load(Ordering::Relaxed), patience).await?;
    let loan = memory.requests.borrow(length + REQUEST_OVERHEAD).await;
    bytes.reserve_exact(length - bytes.len());
    while bytes.len() < length {
        let (goal, since) = (length.min(bytes.len() + SMALL_BYTES.max(length / PARTS)), Instant::now());
        loop {
            match timeout(STALL_CHECK_INTERVAL, fill(socket, bytes, goal)).await {
                Ok(filled) => break filled?,
                Err(_) if since.elapsed() >= patience => return Err(stalled()),
                Err(_) if since.elapsed() >= CROWDED_PATIENCE && memory.is_short_of_requests() => {
                    memory.lanes.note_dropped();
                    return Err(Close::because("a frame stalled while others waited for its memory"));
                }
                Err(_) => {}
            }
        }
    }
    usage.is_proven.store(true, Ordering::Relaxed);
    Ok(loan)
}

/// Reads until there are `goal` bytes. Dropping it loses nothing.
async fn fill(socket: &mut (impl AsyncBufRead + Unpin), bytes: &mut Vec<u8>, goal: usize) -> Result<(), Close> {
    while bytes.len() < goal {
        let room = goal - bytes.len();
        if socket.read_buf(&mut (&mut *bytes).limit(room)).await.map_err(cut_short)? == 0 {
            return Err(cut_short(std::io::ErrorKind::UnexpectedEof.into()));
        }
    }
    Ok(())
}

fn cut_short(error: std::io::Error) -> Close {
    Close::because(format_args!("a frame was cut short: {error}"))
}

fn stalled() -> Close {
    Close::because("the rest of a frame did not come within --stall-timeout")
}
