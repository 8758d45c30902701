//! Reading request frames. Memory is borrowed as bytes arrive, never by a stated length, and a full pool stops the reading.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::Request;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;

use crate::api::Close;
use crate::memory::{Loan, Memory};

/// API key, version and correlation id.
pub(super) const PREFIX_BYTES: usize = 8;
/// The first step of a frame. A request other than Produce that fits it is read even when the pool is empty.
const SMALL_BYTES: usize = 16 << 10;
/// The second step holds the largest request of a default producer. From there on, steps double.
const USUAL_BYTES: usize = 1280 << 10;
/// What a request costs beyond its bytes while it waits.
const REQUEST_OVERHEAD: usize = 1024;
/// Kafka's `connections.max.idle.ms`.
const IDLE_MAX: Duration = Duration::from_secs(600);
const STEP_PATIENCE: Duration = Duration::from_secs(30);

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

/// Reads the next frame, or `None` if the client has closed the connection between frames.
pub(super) async fn read(socket: &mut (impl AsyncBufRead + Unpin), memory: &Memory) -> Result<Option<Frame>, Close> {
    match timeout(IDLE_MAX, socket.fill_buf()).await {
        Ok(Ok([_, ..])) => {}
        _ => return Ok(None),
    }
    let stated = within_patience(socket.read_i32()).await?;
    let length_max = memory.frame_bytes_max();
    let Some(length) = usize::try_from(stated).ok().filter(|length| (PREFIX_BYTES..=length_max).contains(length))
    else {
        let hint = if stated >> 16 == 0x1603 { "; the client speaks TLS to a plaintext port" } else { "" };
        return Err(Close(format!(
            "a frame states {stated} bytes, and {PREFIX_BYTES} to {length_max} are allowed{hint}"
        )));
    };
    let key = within_patience(socket.read_i16()).await?;
    let (mut bytes, mut loans) = (key.to_be_bytes().to_vec(), Vec::new());
    let mut exempt = key != ProduceRequest::KEY && length <= SMALL_BYTES;
    while bytes.len() < length {
        let first = bytes.len() < PREFIX_BYTES;
        let goal = length.min(if first { SMALL_BYTES } else { USUAL_BYTES.max(2 * bytes.len()) });
        let step = goal - bytes.len();
        if !exempt {
            tokio::select! {
                biased;
                loan = memory.requests.borrow(step + REQUEST_OVERHEAD) => loans.push(loan),
                loan = memory.overdraft.borrow(1) => {
                    loans.push(loan);
                    exempt = true;
                }
            }
        }
        bytes.reserve_exact(step);
        within_patience(async {
            while bytes.len() < goal {
                let room = goal - bytes.len();
                if socket.read_buf(&mut (&mut bytes).limit(room)).await? == 0 {
                    return Err(std::io::ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(())
        })
        .await?;
    }
    Ok(Some(Frame { bytes: bytes.into(), loans }))
}

async fn within_patience<T>(read: impl Future<Output = std::io::Result<T>>) -> Result<T, Close> {
    let read = timeout(STEP_PATIENCE, read).await.map_err(|_| Close::because("the rest of a frame did not come"))?;
    read.map_err(|error| Close::because(format_args!("a frame was cut short: {error}")))
}
