//! Reads an input as whole lines, on a thread of its own, since a pipe or a terminal can block for ever.

use std::io::{self, BufRead, BufReader, Read};

use tokio::sync::mpsc;

const READ_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 16;

/// Each chunk holds the lines that were at hand, for [`split`]. An error is the last item.
pub fn read(input: impl Read + Send + 'static, line_bytes_max: usize) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(CHUNKS_AHEAD);
    std::thread::spawn(move || {
        let mut input = BufReader::with_capacity(READ_BYTES, input);
        while let Some(chunk) = next_chunk(&mut input, line_bytes_max).transpose() {
            let failed = chunk.is_err();
            if sender.blocking_send(chunk).is_err() || failed {
                break;
            }
        }
    });
    receiver
}

/// Waits for one line, and adds those that need no waiting.
fn next_chunk(input: &mut BufReader<impl Read>, line_bytes_max: usize) -> io::Result<Option<Vec<u8>>> {
    let mut chunk = Vec::new();
    input.take(line_bytes_max as u64 + 1).read_until(b'\n', &mut chunk)?;
    if chunk.len() > line_bytes_max && !chunk.ends_with(b"\n") {
        return Err(io::Error::other(format!("the line is longer than {}", bytesize::ByteSize(line_bytes_max as u64))));
    }
    let whole = input.buffer().iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    chunk.extend_from_slice(&input.buffer()[..whole]);
    input.consume(whole);
    Ok((!chunk.is_empty()).then_some(chunk))
}

/// The lines of a chunk, with every byte but the LF that ends each.
pub fn split(chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    chunk.strip_suffix(b"\n").unwrap_or(chunk).split(|&byte| byte == b'\n')
}
