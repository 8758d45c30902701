//! Going through pages to the extents in them, in order, with only a few pages in memory at a time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use sakia_tiering::segment::{page_range, read_page};

use super::{Archive, Part, Span};
use crate::error::{ArchiveError, MISSING};

const PAGES_AHEAD: usize = 8;
pub(crate) const ANY_BIRTH: RangeInclusive<u64> = 0..=u64::MAX;

pub(crate) enum Unpaged {
    /// A page comes before the spans that it lists.
    Span(Span),
    /// A page that is damaged, as a part with all its offsets lost, or that could not be read.
    Unread(Result<Part, ArchiveError>),
}

impl Archive {
    /// The spans, and the spans inside those pages among them that may refer to an object of these `births`.
    pub(crate) fn unpage(
        self: &Arc<Self>,
        spans: Vec<Span>,
        births: RangeInclusive<u64>,
    ) -> BoxStream<'static, Unpaged> {
        let archive = Arc::clone(self);
        let read = move |span| Arc::clone(&archive).unpage_one(span, births.clone());
        stream::iter(spans).map(read).buffered(PAGES_AHEAD).flatten().boxed()
    }

    async fn unpage_one(self: Arc<Self>, span: Span, births: RangeInclusive<u64>) -> BoxStream<'static, Unpaged> {
        let Some(page) = span.extent.page().filter(|page| page.may_refer_to(&births)) else {
            return stream::iter([Unpaged::Span(span)]).boxed();
        };
        let fetched = self.fetch(page.object(), page_range(page)).await;
        let inside = match fetched.map(|bytes| read_page(&span.extent, &bytes.ok_or(MISSING)?)) {
            Ok(Ok(extents)) => {
                let spans =
                    extents.iter().filter_map(|extent| Span::whole(span.partition, extent).within(span.offsets));
                self.unpage(spans.collect(), births)
            }
            Ok(Err(reason)) => stream::iter([Unpaged::Unread(Ok(span.clone().lost(reason)))]).boxed(),
            Err(error) => stream::iter([Unpaged::Unread(Err(error))]).boxed(),
        };
        stream::iter([Unpaged::Span(span)]).chain(inside).boxed()
    }
}
