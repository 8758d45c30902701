//! Reading from a client that has yet to log in: small frames, a deadline, and none of the others' memory.

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::time::{Instant, timeout_at};

use super::frame::Frame;
use crate::api::{Answer, Call, Close};

const FRAME_BYTES_MAX: u32 = 16 << 10;

/// The next frame, which may be of any shortness, or `None` if the client has closed the connection.
pub(super) async fn read(socket: &mut (impl AsyncBufRead + Unpin), deadline: Instant) -> Result<Option<Frame>, Close> {
    let cut_short = |_| Close::because("a frame was cut short");
    let read = async {
        if !matches!(socket.fill_buf().await, Ok([_, ..])) {
            return Ok(None);
        }
        let stated = socket.read_u32().await.map_err(cut_short)?;
        if stated > FRAME_BYTES_MAX {
            let hint = if stated >> 16 == 0x1603 { "; the client speaks TLS to a plaintext port" } else { "" };
            return Err(Close(format!(
                "a frame states {stated} bytes, and {FRAME_BYTES_MAX} are allowed before a login{hint}"
            )));
        }
        let mut bytes = Vec::new();
        match (&mut *socket).take(stated.into()).read_to_end(&mut bytes).await {
            Ok(length) if length == stated as usize => Ok(Some(Frame { bytes: bytes.into(), loans: Vec::new() })),
            _ => Err(Close::because("a frame was cut short")),
        }
    };
    let late = || Close::because("the client did not log in in time");
    // A time-out does not end a read that is ready, so a client that never pauses would not meet it.
    if Instant::now() >= deadline { Err(late()) } else { timeout_at(deadline, read).await.map_err(|_| late())? }
}

/// After version 0 of SaslHandshake the messages have no header, and only a closed connection can say "no".
pub(super) async fn answer_bare(call: Call, message: Bytes) -> Answer {
    let Ok((answer, _)) = call.authenticate(&message).await? else { return Ok(None) };
    let mut frame = Vec::with_capacity(4 + answer.len());
    frame.put_u32(answer.len() as u32);
    frame.extend(answer);
    Ok(Some(frame.into()))
}
