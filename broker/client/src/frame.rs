//! A message on the wire: its length, then its header and body.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use sakia_protocol::messages::RequestHeader;
use sakia_protocol::protocol::{Encodable, Request};
use tokio::io::AsyncReadExt;

use crate::error::Error;

pub(crate) const FRAME_BYTES_MAX: usize = 128 << 20;

/// `None` if the frame's stated length is above `bytes_max`.
pub(crate) async fn read_frame(
    socket: &mut (impl AsyncReadExt + Unpin),
    bytes_max: usize,
) -> io::Result<Option<Bytes>> {
    let length = socket.read_u32().await? as usize;
    if length > bytes_max {
        return Ok(None);
    }
    let mut frame = vec![0; length];
    socket.read_exact(&mut frame).await?;
    Ok(Some(frame.into()))
}

/// Replaces what `frame` holds.
pub(crate) fn encode<R: Request>(frame: &mut BytesMut, header: &RequestHeader, request: &R) -> Result<(), Error> {
    frame.clear();
    frame.put_u32(0);
    header
        .encode(frame, R::header_version(header.request_api_version))
        .and_then(|()| request.encode(frame, header.request_api_version))
        .map_err(|error| Error::Fatal(format!("cannot encode a request: {error}")))?;
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}
