//! Sends the outbox to whoever is the sequencer, and all of it again whenever that changes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sakia_state::proto::Process;
use sakia_state::{Epoch, State};
use tokio::time::sleep;

use super::outbox::Outbox;
use super::upload::Uploader;
use crate::link::{CommandId, PeerLink};
use crate::proto::{PendingCommand, Submit, peer_reply, peer_request};
use crate::replica::Replica;
use crate::sequencer::SequencerDriver;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Sender {
    pub nonce: u64,
    pub replica: Arc<Replica>,
    pub outbox: Arc<Outbox>,
    pub uploader: Uploader,
    pub link: Arc<dyn PeerLink>,
    /// Takes the commands, with no link between, while this process is the sequencer.
    pub own_sequencer: Arc<SequencerDriver>,
}

impl Sender {
    pub(crate) async fn run(&self) {
        loop {
            let known = |state: &State| Some((state.epoch(), state.sequencer()?.clone()));
            let (epoch, sequencer) = self.replica.when(known).await;
            tokio::select! {
                biased;
                () = self.replica.epoch_ended(epoch) => {}
                () = self.send_to(epoch, &sequencer) => {}
            }
        }
    }

    /// A sequencer keeps what it has queued for as long as its epoch lasts, so each command is sent to it once.
    async fn send_to(&self, epoch: Epoch, sequencer: &Process) {
        let mut sent = CommandId::default();
        loop {
            let commands = self.outbox.next_message(sent).await;
            let last = commands.last().map_or(sent, PendingCommand::id);
            if commands.iter().any(|pending| !pending.payload.is_empty()) && !self.uploader.is_in_sequencers_zone() {
                self.upload_payloads(&commands).await;
                continue;
            }
            let submit = Submit { epoch: epoch.0, commands };
            let reply = match sequencer.nonce == self.nonce {
                true => Some(self.own_sequencer.answer_submit(submit)),
                false => self.link.ask(sequencer, peer_request::Kind::Submit(submit), CALL_TIMEOUT).await,
            };
            match reply {
                Some(peer_reply::Kind::Queued(_)) => sent = last,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// The sequencer has moved to another zone since these were sealed, and record bytes do not cross zones.
    async fn upload_payloads(&self, commands: &[PendingCommand]) {
        let uploads = commands.iter().filter(|pending| !pending.payload.is_empty()).map(|pending| async {
            if let Some((name, _)) = self.uploader.upload(pending.payload.to_vec().into()).await {
                self.outbox.move_to_upload(pending.id(), name);
            }
        });
        join_all(uploads).await;
    }
}
