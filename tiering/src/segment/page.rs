//! Reading a page.

use std::ops::Range;
use std::sync::Arc;

use prost::Message;
use sakia_records::crc32c;
use sakia_state::Extent;
use sakia_state::proto::{Page, PageBody};

/// Where a page lies in its index object.
pub fn page_range(page: &Page) -> Range<u64> {
    page.position..page.position.saturating_add(page.length.into())
}

/// Checks the bytes at [`page_range`] against the extent that points to them, and gives the extents that they list.
pub fn read_page(extent: &Extent, bytes: &[u8]) -> Result<Vec<Arc<Extent>>, &'static str> {
    if extent.page().is_none_or(|page| bytes.len() as u64 != u64::from(page.length) || crc32c(bytes) != page.checksum) {
        return Err("a page fails its checksum");
    }
    let body = PageBody::decode(bytes).map_err(|_| "a page does not parse")?;
    extent.contents(&body.extents).ok_or("a page does not list the extents that it stands for")
}
