//! Counts the requests, bytes and latency of any store.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream;
use futures::{StreamExt, TryStreamExt};
use metrics::{Label, counter, describe_counter, describe_histogram, gauge, histogram};
use tokio::time::Instant;

use super::{Body, Created, Pages, Part, Scope, Space, Store, StoreDate, StoreError, Tariff};

const REQUESTS: &str = "sakia_store_requests_total";
const BYTES: &str = "sakia_store_bytes_total";
const BILL: &str = "sakia_store_nanodollars_total";
const DURATION: &str = "sakia_store_request_duration_seconds";
/// A PUT or GET that is abandoned after this long was slow. One abandoned sooner, as a hedge that lost is, says nothing.
const ABANDONED_RECORDED_MIN: Duration = Duration::from_secs(1);

pub(super) struct Metered<S> {
    store: S,
    meter: Meter,
}

#[derive(Clone, Copy)]
struct Meter {
    is_wal: bool,
    tariff: Option<Tariff>,
}

impl<S: Store> Metered<S> {
    pub(super) fn new(store: S, is_wal: bool) -> Self {
        describe_counter!(REQUESTS, "Calls to the store, by operation and outcome.");
        describe_counter!(BYTES, "Bytes of objects stored and read.");
        describe_counter!(BILL, "What the requests and their bytes cost at each store's list prices.");
        describe_histogram!(
            DURATION,
            "Time from a call to the store until its answer, or until it is given up as slow."
        );
        let tariff = store.tariff();
        if tariff.is_some() {
            gauge!("sakia_store_billed").set(1);
        }
        if !is_wal {
            gauge!("sakia_store_dollars_per_gib_month").set(tariff.map_or(0.0, |tariff| tariff.per_gib_month));
        }
        Metered { store, meter: Meter { is_wal, tariff } }
    }
}

impl Meter {
    fn start(self, operation: &'static str) -> Request {
        Request { meter: self, operation, outcome: None, started: Instant::now() }
    }

    fn labels(self, operation: &'static str, outcome: Option<&'static str>) -> Vec<Label> {
        let labels = [("operation", Some(operation)), ("outcome", outcome), ("store", self.is_wal.then_some("wal"))];
        labels.into_iter().filter_map(|(name, value)| Some(Label::from_static_parts(name, value?))).collect()
    }

    fn moved(self, operation: &'static str, bytes: usize) {
        counter!(BYTES, self.labels(operation, None)).increment(bytes as u64);
        self.bill(operation, 0, bytes);
    }

    fn bill(self, operation: &str, requests: u32, bytes: usize) {
        if let Some(tariff) = self.tariff {
            counter!(BILL).increment(tariff.nanodollars(operation, requests, bytes));
        }
    }
}

/// Counts on drop, because a request that timed out or lost to its hedge is billed all the same.
struct Request {
    meter: Meter,
    operation: &'static str,
    outcome: Option<&'static str>,
    started: Instant,
}

impl Request {
    fn end(mut self, outcome: &'static str) {
        self.outcome = Some(outcome);
    }

    fn moved(self, bytes: usize) {
        self.meter.moved(self.operation, bytes);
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
        counter!(REQUESTS, self.meter.labels(self.operation, self.outcome.or(Some("abandoned")))).increment(1);
        self.meter.bill(self.operation, 1, 0);
        let took = self.started.elapsed();
        if self.outcome.is_some() || (matches!(self.operation, "create" | "get") && took >= ABANDONED_RECORDED_MIN) {
            histogram!(DURATION, self.meter.labels(self.operation, None)).record(took);
        }
    }
}

#[async_trait]
impl<S: Store> Store for Metered<S> {
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.create_from(key, &[bytes]).await
    }

    async fn create_from(&self, key: &str, pieces: &[Bytes]) -> Result<Created, StoreError> {
        let request = self.meter.start("create");
        let size = crate::length(pieces) as usize;
        let result = self.store.create_from(key, pieces).await;
        match &result {
            Ok(Created::Stored) => request.moved(size),
            Ok(Created::AlreadyExists) => request.end("exists"),
            Err(error) => request.fail(error),
        }
        result
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        let request = self.meter.start("get");
        let result = self.store.get(key, part).await;
        match &result {
            Ok(Some(bytes)) => request.moved(bytes.len()),
            Ok(None) => request.end("absent"),
            Err(error) => request.fail(error),
        }
        result
    }

    async fn check(&self, key: &str, bytes: u64) -> Result<Option<Bytes>, StoreError> {
        let request = self.meter.start("get");
        let result = self.store.check(key, bytes).await;
        match &result {
            Ok(found) => request.end(if found.is_some() { "checked" } else { "absent" }),
            Err(error) => request.fail(error),
        }
        result
    }

    /// The request ends with the store's answer, since the reader sets the pace of the body.
    async fn stream(&self, key: &str, range: Range<u64>) -> Result<Option<Body>, StoreError> {
        let request = self.meter.start("get");
        let result = self.store.stream(key, range).await;
        match &result {
            Ok(Some(_)) => request.end("ok"),
            Ok(None) => request.end("absent"),
            Err(error) => request.fail(error),
        }
        let meter = self.meter;
        Ok(result?.map(|body| body.inspect_ok(move |bytes| meter.moved("get", bytes.len())).boxed()))
    }

    fn pages(&self, scope: Scope) -> Pages {
        let mut request = Some(self.meter.start("list"));
        let mut listing = self.store.pages(scope);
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
        let request = self.meter.start("delete");
        let result = self.store.delete(keys).await;
        match &result {
            Ok(()) => request.end("ok"),
            Err(error) => request.fail(error),
        }
        result
    }

    fn date(&self) -> Option<StoreDate> {
        self.store.date()
    }

    fn tariff(&self) -> Option<Tariff> {
        self.meter.tariff
    }

    async fn space(&self) -> Result<Option<Space>, StoreError> {
        self.store.space().await
    }

    async fn uncache(&self, key: &str) {
        self.store.uncache(key).await;
    }
}
