//! How a handler runs when an Open Policy Agent answers its questions. With ACLs, nothing here has any effect.
//!
//! Such a handler may be run more than once, and a "no" that it gets may be only for now: see [`Inquiry`]. That needs no
//! care from one that asks first, and then acts by [`Call::execute`] or only on a "yes". Any other calls
//! [`Call::begin_acting`] or [`Call::ask_ahead`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use sakia_auth::{Inquiry, Operation, RequestHeader, Resource, Unanswered, Waiter};
use sakia_wal::OutcomeUnknown;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Call, Close, find_topic};

/// How long a request may wait for an answer while others wait for the memory that it holds.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(1);

/// Keeps a request that waits for an answer from holding up those that need none (R16).
struct Borrower<'call> {
    call: &'call Call,
    /// The loans after so many are the handler's.
    own_loans: usize,
}

#[async_trait]
impl Waiter for Borrower<'_> {
    async fn wait(&self, mut answered: BoxFuture<'_, Result<(), Unanswered>>) -> Result<(), Unanswered> {
        let Call { loans, services, .. } = self.call;
        let memory = &services.memory;
        if self.call.is_in_doubt() {
            loans.lock().truncate(self.own_loans);
        }
        // The reply is built only once the answers are there.
        let place = loans.lock().iter().position(|loan| memory.is_for_answer(loan));
        let returned = place.and_then(|place| Some((place, loans.lock()[place].take()?.num_permits())));
        loop {
            if let Ok(result) = timeout(CROWDED_TIMEOUT, &mut answered).await {
                break result?;
            }
            if loans.lock().iter().any(|loan| memory.is_wanted(loan)) {
                return Err(Unanswered::for_limit("it waits for the Open Policy Agent, and others for its memory"));
            }
        }
        if let Some((place, bytes)) = returned {
            let unanswered = |Close(reason)| Unanswered(reason);
            let loan = memory.borrow_for_answer(bytes).await.map_err(unanswered)?;
            loans.lock()[place] = loan;
            self.call.confirm_user().await.map_err(unanswered)?;
        }
        Ok(())
    }
}

impl Call {
    pub(crate) fn begin_inquiry(&mut self, api_key: i16, header_version: i16) {
        let header = || RequestHeader {
            client_id: self.client_id.to_string(),
            api_key,
            api_version: self.version,
            header_version,
            software: self.client.software.lock().named.clone(),
        };
        let inquiry = self.services.authorizer.inquiry(self.principal(), &self.client.session.listener, header);
        self.inquiry = inquiry.map(Arc::new);
    }

    /// Runs a row's handler, as often as it takes for every question to have its answer.
    pub(crate) async fn run_handler<T, F: Future<Output = Result<T, Close>>>(
        self,
        handler: fn(Call, Bytes) -> F,
        body: Bytes,
    ) -> Result<T, Close> {
        let call = &self;
        call.run_until_answered(move || handler(call.clone(), body.clone())).await?
    }

    /// As [`Call::run_handler`], for one of several requests that are served together.
    pub(crate) async fn run_until_answered<F: Future>(&self, mut run: impl FnMut() -> F) -> Result<F::Output, Close> {
        let Some(inquiry) = &self.inquiry else { return Ok(run().await) };
        let borrower = Borrower { call: self, own_loans: self.loans.lock().len() };
        let run = move || {
            self.loans.lock().truncate(borrower.own_loans);
            run()
        };
        Ok(Box::pin(inquiry.run(&borrower, run)).await?)
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.inquiry.as_deref().is_some_and(Inquiry::is_in_doubt)
    }

    /// Comes before an effect that is not a command. After an error the handler must not act, and what it returns is
    /// thrown away. Later questions must go through [`Call::ask_ahead`].
    pub(crate) fn begin_acting(&self) -> Result<(), OutcomeUnknown> {
        self.inquiry.as_deref().is_none_or(Inquiry::begin_acting).then_some(()).ok_or(OutcomeUnknown)
    }

    /// The same for a command, whose handler may be asking about the next thing in a list meanwhile.
    pub(super) async fn wait_to_act(&self) -> Result<(), OutcomeUnknown> {
        match &self.inquiry {
            Some(inquiry) if !inquiry.wait_to_act().await => Err(OutcomeUnknown),
            _ => Ok(()),
        }
    }

    /// Waits for the answers to what `ask` asks with [`Call::may`]. It is for questions that come after an effect, and
    /// for a list of all things of a kind, which could have grown by each new run.
    pub(crate) async fn ask_ahead(&self, ask: impl FnMut()) {
        if let Some(inquiry) = &self.inquiry {
            inquiry.ask_ahead(ask).await;
        }
    }

    /// As [`Call::ask_ahead`], about topics as [`find_topic`] takes them.
    pub(crate) async fn ask_ahead_about<'a, Topics: Iterator<Item = (&'a str, Uuid)>>(
        &self,
        operation: Operation,
        topics: impl Fn() -> Topics,
    ) {
        let Some(inquiry) = &self.inquiry else { return };
        let mut state = self.services.node.state();
        // The handler would find such a topic after its own barrier, and then ask about its name.
        if topics().any(|(name, id)| !id.is_nil() && find_topic(&state, name, id).is_err()) {
            state = Box::pin(self.services.node.barrier()).await.unwrap_or(state);
        }
        let ask = |(name, id): (&str, Uuid)| {
            let name = if id.is_nil() { Ok(name) } else { find_topic(&state, name, id).map(|topic| &*topic.name) };
            _ = name.map(|name| self.may(operation, Resource::Topic(name)));
        };
        inquiry.ask_ahead(|| topics().for_each(&ask)).await;
    }
}
