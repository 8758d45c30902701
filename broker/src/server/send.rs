//! Writing one response to a client that may be slow, or gone.

use std::time::Duration;

use bytes::BufMut;
use bytes_utils::SegmentedBuf;
use sakia_records::Rope;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::call::{Close, Memory};

pub(super) const WRITE_TIMEOUT_MIN: Duration = Duration::from_secs(2);
const WRITE_TIMEOUT_MAX: Duration = Duration::from_secs(60);
/// A response's pieces keep whole objects alive, which the local tier may have dropped and nothing counts any more. So
/// what is unsent after this long is copied, and then takes only the memory that was borrowed for it (R12).
const COPY_AFTER: Duration = Duration::from_millis(100);

/// Says whether the client is still there. One that reads nothing is dropped, and soon if others wait for its memory.
pub(super) async fn send(socket: &mut (impl AsyncWrite + Unpin), frame: Rope, memory: &Memory) -> Result<bool, Close> {
    let pieces = frame.into_pieces();
    if let [only] = pieces.as_slice() {
        return send_own(socket, only, memory).await;
    }
    let mut pieces = SegmentedBuf::from(pieces);
    if let Ok(Err(_)) = timeout(COPY_AFTER, socket.write_all_buf(&mut pieces)).await {
        return Ok(false);
    }
    let mut rest = Vec::new();
    rest.put(pieces);
    send_own(socket, &rest, memory).await
}

async fn send_own(socket: &mut (impl AsyncWrite + Unpin), mut bytes: &[u8], memory: &Memory) -> Result<bool, Close> {
    let mut stalled_for = Duration::ZERO;
    loop {
        // TLS may hold back the end of what it has taken.
        let step =
            async { if bytes.is_empty() { socket.flush().await.map(|()| 0) } else { socket.write(bytes).await } };
        let stepped = timeout(WRITE_TIMEOUT_MIN, step).await;
        match stepped {
            Ok(Ok(_)) if bytes.is_empty() => return Ok(true),
            Ok(Ok(written @ 1..)) => (bytes, stalled_for) = (&bytes[written..], Duration::ZERO),
            Ok(_) => return Ok(false),
            Err(_) if stalled_for < WRITE_TIMEOUT_MAX && !memory.is_short_of_replies() => {
                stalled_for += WRITE_TIMEOUT_MIN
            }
            Err(_) => return Err(Close::because("the client does not read its responses")),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tokio::io::AsyncReadExt;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_gets_its_whole_response_and_does_not_keep_the_cached_object() {
        let object = Bytes::from_iter((0..1 << 20).map(|at: u32| (at % 251) as u8));
        let mut frame = Rope::from(b"header".to_vec());
        frame.share(object.slice(..50_000));
        let expected = frame.to_vec();
        let (mut socket, mut client) = tokio::io::duplex(1000);
        let read_late = async {
            assert!(!object.is_unique());
            sleep(COPY_AFTER * 2).await;
            assert!(object.is_unique());
            let mut received = vec![0; expected.len()];
            client.read_exact(&mut received).await.unwrap();
            received
        };
        let memory = Memory::new(64 << 20);
        let (sent, received) = tokio::join!(send(&mut socket, frame, &memory), read_late);
        assert_eq!(sent, Ok(true));
        assert!(received == expected);
    }
}
