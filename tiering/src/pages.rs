//! Reading pages, and finding a log's extents through them.

use std::sync::Arc;

use sakia_state::proto::Section;
use sakia_state::{Extent, Log, Offset};

use crate::load::Loader;
use crate::parsed::Parsed;
use crate::segment::{page_range, read_page};
use crate::trouble::ReadError;

pub(crate) type Contents = Arc<[Arc<Extent>]>;

pub(crate) struct Pages {
    loader: Arc<Loader>,
    parsed: Parsed<[Arc<Extent>]>,
}

/// Goes through some extents in order, and through the pages among them as if their extents stood in their place.
pub(crate) struct Walk<'pages> {
    pages: &'pages Pages,
    /// The next is the last.
    left: Vec<Arc<Extent>>,
}

impl Pages {
    pub(crate) fn new(loader: Arc<Loader>, bytes_max: usize) -> Self {
        Pages { loader, parsed: Parsed::new(bytes_max) }
    }

    /// The extents that a page lists; none for any other extent.
    pub(crate) async fn contents(&self, extent: &Extent) -> Result<Contents, ReadError> {
        let Some(page) = extent.page() else { return Ok(Contents::default()) };
        if let Some(contents) = self.parsed.get((page.object(), page.position)) {
            return Ok(contents);
        }
        let range = page_range(page);
        let piece = self.loader.load_cold(page.object(), &range, range.end).await?;
        let read = read_page(extent, &piece.slice(&range).unwrap_or_default());
        let contents = Contents::from(read.map_err(|reason| self.loader.damage(page.object(), reason))?);
        let bytes = contents.len() * (size_of::<Extent>() + size_of::<Section>());
        self.parsed.insert((page.object(), page.position), &contents, bytes);
        Ok(contents)
    }

    /// If `offset` lies in a page of the log, the sections from there to the end of the innermost one.
    pub(crate) async fn sections_from(&self, log: &Log, offset: Offset) -> Result<Option<Vec<Arc<Extent>>>, ReadError> {
        let mut found = None;
        let mut first = log.extents_from(offset).next().cloned();
        while let Some(page) = first.filter(|extent| extent.page().is_some()) {
            let contents = self.contents(&page).await?;
            let rest = &contents[contents.partition_point(|extent| extent.offsets.end <= offset)..];
            first = rest.first().cloned();
            found = Some(rest.iter().take_while(|extent| extent.page().is_none()).cloned().collect());
        }
        Ok(found)
    }

    pub(crate) fn walk<'extent>(&self, extents: impl Iterator<Item = &'extent Arc<Extent>>) -> Walk<'_> {
        let mut left: Vec<_> = extents.cloned().collect();
        left.reverse();
        Walk { pages: self, left }
    }
}

impl Walk<'_> {
    /// The next extent that is wanted and is no page. A page is read only if it is wanted.
    pub(crate) async fn next(&mut self, is_wanted: impl Fn(&Extent) -> bool) -> Result<Option<Arc<Extent>>, ReadError> {
        while let Some(extent) = self.left.pop() {
            match (is_wanted(&extent), extent.page()) {
                (false, _) => {}
                (true, None) => return Ok(Some(extent)),
                (true, Some(_)) => self.left.extend(self.pages.contents(&extent).await?.iter().rev().cloned()),
            }
        }
        Ok(None)
    }
}
