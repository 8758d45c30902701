//! A model of Amazon S3's latency before a real store: a PUT takes 40 ms + 12 ms per MiB, a GET 25 ms + 12 ms per MiB,
//! and one request in 100 five times as long.
//!
//! Each answer is held until its request has taken that long in all, so the store's own time is not added to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

const WRITE: Duration = Duration::from_millis(40);
const READ: Duration = Duration::from_millis(25);
const PER_MIB: Duration = Duration::from_millis(12);
const SLOW_ONE_IN: u32 = 100;
const SLOW_FACTOR: u32 = 5;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Counts {
    requests: AtomicU64,
    late: AtomicU64,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.requests.load(Ordering::Relaxed), self.late.load(Ordering::Relaxed))
    }
}

/// A request whose answer has not begun.
struct Request {
    began: Instant,
    is_read: bool,
    bytes: usize,
}

/// Clients of S3 state the length of each body, and send one request at a time on a connection.
pub async fn relay(mut client: TcpStream, mut store: TcpStream, counts: Arc<Counts>) -> io::Result<()> {
    let mut up = Vec::with_capacity(BUFFER_BYTES);
    let mut down = Vec::with_capacity(BUFFER_BYTES);
    let mut request = None;
    let mut request_bytes_left = 0usize;
    loop {
        tokio::select! {
            read = client.read_buf(&mut up) => {
                if read? == 0 {
                    return Ok(());
                }
                if request_bytes_left == 0 {
                    let Some((head_bytes, bytes)) = lengths(&up) else { continue };
                    let is_read = up.starts_with(b"GET ") || up.starts_with(b"HEAD ");
                    request = Some(Request { began: Instant::now(), is_read, bytes });
                    request_bytes_left = head_bytes + bytes;
                }
                request_bytes_left = request_bytes_left.saturating_sub(up.len());
                store.write_all(&up).await?;
                up.clear();
            }
            read = store.read_buf(&mut down) => {
                if read? == 0 {
                    return Ok(());
                }
                if let Some(Request { began, is_read, bytes }) = request {
                    let Some((_, answer_bytes)) = lengths(&down) else { continue };
                    let due = began + if is_read { latency(READ, answer_bytes) } else { latency(WRITE, bytes) };
                    counts.requests.fetch_add(1, Ordering::Relaxed);
                    counts.late.fetch_add((Instant::now() > due).into(), Ordering::Relaxed);
                    sleep_until(due).await;
                    request = None;
                }
                client.write_all(&down).await?;
                down.clear();
            }
        }
    }
}

fn latency(base: Duration, bytes: usize) -> Duration {
    let usual = base + PER_MIB.mul_f64(bytes as f64 / f64::from(1 << 20));
    if rand::random_ratio(1, SLOW_ONE_IN) { usual * SLOW_FACTOR } else { usual }
}

/// The bytes of an HTTP message's head and of its body, once the head is whole.
fn lengths(message: &[u8]) -> Option<(usize, usize)> {
    let head_bytes = message.windows(4).position(|window| window == b"\r\n\r\n")? + 4;
    let head = String::from_utf8_lossy(&message[..head_bytes]).to_ascii_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    Some((head_bytes, length.unwrap_or(0)))
}
