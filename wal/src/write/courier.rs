//! Carries the outbox to whoever is the sequencer, and all of it again whenever that changes.

use std::time::Duration;

use futures::future::join_all;
use sakia_state::proto::Process;
use sakia_state::{Slot, State};
use tokio::time::sleep;

use super::outbox::Place;
use crate::Node;
use crate::proto::{Parcel, Submit, peer_reply, peer_request};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

impl Node {
    pub(crate) async fn run_courier(&self) {
        loop {
            let known = |state: &State| Some((state.epoch(), state.sequencer()?.clone()));
            let (epoch, sequencer) = self.when(known).await;
            tokio::select! {
                biased;
                () = self.epoch_ended(epoch) => {}
                () = self.carry_to(epoch, &sequencer) => {}
            }
        }
    }

    /// A sequencer keeps what it has queued for as long as its epoch lasts, so each command is sent to it once.
    async fn carry_to(&self, epoch: Slot, sequencer: &Process) {
        let mut sent: Place = (0, 0);
        loop {
            let parcels = self.outgoing.until(|| Some(self.outbox.after(sent)).filter(|next| !next.is_empty())).await;
            let last = parcels.last().map_or(sent, Parcel::place);
            if parcels.iter().any(|parcel| !parcel.payload.is_empty()) && !self.is_near_sequencer(&self.state()) {
                self.upload_payloads(&parcels).await;
                continue;
            }
            let submit = Submit { epoch: epoch.0, parcels };
            let reply = match sequencer.nonce == self.nonce() {
                true => Some(self.answer_submit(submit)),
                false => self.ask(sequencer, peer_request::Kind::Submit(submit), CALL_TIMEOUT).await,
            };
            match reply {
                Some(peer_reply::Kind::Queued(_)) => sent = last,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// The sequencer has moved to another zone since these were sealed, and record bytes do not cross zones.
    async fn upload_payloads(&self, parcels: &[Parcel]) {
        let uploads = parcels.iter().filter(|parcel| !parcel.payload.is_empty()).map(|parcel| async {
            let (name, object) = self.seal_upload(parcel.payload.to_vec().into());
            if self.upload(name, object).await.is_ok() {
                self.outbox.move_to_upload(parcel.place(), name);
            }
        });
        join_all(uploads).await;
    }
}
