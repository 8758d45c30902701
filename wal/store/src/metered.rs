//! Counts the requests, bytes and latency of any store.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream;
use futures::{StreamExt, TryStreamExt};
use metrics::{counter, describe_counter, describe_histogram, histogram};
use tokio::time::Instant;

use super::{Body, Created, Pages, Part, Scope, Space, Store, StoreDate, StoreError};

const REQUESTS: &str = "sakia_store_requests_total";
const BYTES: &str = "sakia_store_bytes_total";
const DURATION: &str = "sakia_store_request_duration_seconds";
/// A PUT or GET that is abandoned after this long was slow. One abandoned sooner, as a hedge that lost is, says nothing.
const ABANDONED_RECORDED_MIN: Duration = Duration::from_secs(1);

pub(super) struct Metered<S>(S);

impl<S> Metered<S> {
    pub(super) fn new(store: S) -> Self {
        describe_counter!(REQUESTS, "Calls to the store, by operation and outcome.");
        describe_counter!(BYTES, "Bytes of objects stored and read.");
        describe_histogram!(
            DURATION,
            "Time from a call to the store until its answer, or until it is given up as slow."
        );
        Metered(store)
    }
}

/// Counts on drop, because a request that timed out or lost to its hedge is billed all the same.
struct Request {
    operation: &'static str,
    outcome: Option<&'static str>,
    started: Instant,
}

impl Request {
    fn start(operation: &'static str) -> Self {
        Request { operation, outcome: None, started: Instant::now() }
    }

    fn end(mut self, outcome: &'static str) {
        self.outcome = Some(outcome);
    }

    fn moved(self, bytes: usize) {
        counter!(BYTES, "operation" => self.operation).increment(bytes as u64);
        self.end("ok");
    }

    fn fail(self, error: &StoreError) {
        self.end(match error {
            StoreError::Transient(_) => "transient",
            StoreError::Refused(_) => "refused",
        });
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        counter!(REQUESTS, "operation" => self.operation, "outcome" => self.outcome.unwrap_or("abandoned"))
            .increment(1);
        let took = self.started.elapsed();
        if self.outcome.is_some() || (matches!(self.operation, "create" | "get") && took >= ABANDONED_RECORDED_MIN) {
            histogram!(DURATION, "operation" => self.operation).record(took);
        }
    }
}

#[async_trait]
impl<S: Store> Store for Metered<S> {
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.create_from(key, &[bytes]).await
    }

    async fn create_from(&self, key: &str, pieces: &[Bytes]) -> Result<Created, StoreError> {
        let request = Request::start("create");
        let size = crate::length(pieces) as usize;
        let result = self.0.create_from(key, pieces).await;
        match &result {
            Ok(Created::Stored) => request.moved(size),
            Ok(Created::AlreadyExists) => request.end("exists"),
            Err(error) => request.fail(error),
        }
        result
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        let request = Request::start("get");
        let result = self.0.get(key, part).await;
        match &result {
            Ok(Some(bytes)) => request.moved(bytes.len()),
            Ok(None) => request.end("absent"),
            Err(error) => request.fail(error),
        }
        result
    }

    async fn check(&self, key: &str, bytes: u64) -> Result<Option<Bytes>, StoreError> {
        let request = Request::start("get");
        let result = self.0.check(key, bytes).await;
        match &result {
            Ok(found) => request.end(if found.is_some() { "checked" } else { "absent" }),
            Err(error) => request.fail(error),
        }
        result
    }

    /// The request ends with the store's answer, since the reader sets the pace of the body.
    async fn stream(&self, key: &str, range: Range<u64>) -> Result<Option<Body>, StoreError> {
        let request = Request::start("get");
        let result = self.0.stream(key, range).await;
        match &result {
            Ok(Some(_)) => request.end("ok"),
            Ok(None) => request.end("absent"),
            Err(error) => request.fail(error),
        }
        let moved = counter!(BYTES, "operation" => "get");
        Ok(result?.map(|body| body.inspect_ok(move |bytes| moved.increment(bytes.len() as u64)).boxed()))
    }

    fn pages(&self, scope: Scope) -> Pages {
        let mut request = Some(Request::start("list"));
        let mut listing = self.0.pages(scope);
        stream::poll_fn(move |context| {
            let item = std::task::ready!(listing.poll_next_unpin(context));
            match (&item, request.take_if(|_| !matches!(item, Some(Ok(_))))) {
                (Some(Err(error)), Some(request)) => request.fail(error),
                (_, Some(request)) => request.end("ok"),
                (_, None) => {}
            }
            item.into()
        })
        .boxed()
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        let request = Request::start("delete");
        let result = self.0.delete(keys).await;
        match &result {
            Ok(()) => request.end("ok"),
            Err(error) => request.fail(error),
        }
        result
    }

    fn date(&self) -> Option<StoreDate> {
        self.0.date()
    }

    async fn space(&self) -> Result<Option<Space>, StoreError> {
        self.0.space().await
    }
}
