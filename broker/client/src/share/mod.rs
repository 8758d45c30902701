//! Reads one topic as a member of a share group.
//!
//! It holds one [`Loan`] at a time and fetches nothing ahead, so no record waits here that another member could have.
//!
//! | module | holds |
//! |---|---|
//! | `loan` | the records of one reply |
//! | `membership` | the heartbeats, which say what partitions to fetch |
//! | `sessions` | the fetches and acknowledgements at the leaders |

mod loan;
mod membership;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use futures::future::{RemoteHandle, join};
use sakia_wal::Host;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

pub use self::loan::Loan;
use self::membership::Membership;
use self::sessions::{Acknowledgement, Sessions};
use crate::cluster::{Cluster, Topic};
use crate::error::Error;
use crate::task::spawn;

const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const ASSIGNMENT_PAUSE: Duration = Duration::from_millis(20);
const RENEWALS_PER_LOCK: u32 = 3;

pub struct ShareConsumer {
    membership: Membership,
    sessions: Arc<Mutex<Sessions>>,
    /// A task while a loan is out, so that a slow caller does not lose its records.
    renewals: Option<RemoteHandle<()>>,
    host: Arc<dyn Host>,
}

impl ShareConsumer {
    /// Begins to join. If that fails, [`ShareConsumer::assignment`] says why.
    pub fn start(cluster: Cluster, topic: Topic, group: &str) -> ShareConsumer {
        let host = Arc::clone(&cluster.host);
        let member = format!("{:016x}{:016x}", host.random(), host.random());
        let membership = Membership::start(cluster.unconnected_copy(), &topic, group, &member);
        let sessions = Arc::new(Mutex::new(Sessions::new(cluster, topic, group, &member)));
        ShareConsumer { membership, sessions, renewals: None, host }
    }

    /// Waits until this member has partitions. It may be cancelled. After an error, only leaving is left.
    pub async fn assignment(&mut self) -> Result<Vec<i32>, Error> {
        loop {
            match self.membership.partitions().await? {
                none if none.is_empty() => sleep(ASSIGNMENT_PAUSE).await,
                partitions => return Ok(partitions),
            }
        }
    }

    /// Waits for records, and keeps them locked until [`ShareConsumer::accept`]. It may be cancelled.
    ///
    /// A broker older than Kafka 4.2 renews no locks, and rounds `records_max` up to the end of a batch.
    pub async fn fetch(&mut self, records_max: u64) -> Result<Loan, Error> {
        let loan = loop {
            let partitions = self.assignment().await?;
            if let Some(loan) = self.sessions.lock().await.fetch(&partitions, records_max).await? {
                break loan;
            }
        };
        let sessions = Arc::clone(&self.sessions);
        let lent = loan.lent();
        let pause = loan.lock_duration / RENEWALS_PER_LOCK;
        let renew = async move {
            loop {
                sleep(pause).await;
                let renewed = sessions.lock().await.acknowledge(lent.clone(), Acknowledgement::Renew).await;
                // What is lost for that shows when the records are accepted.
                if !renewed.is_ok_and(|lost| lost == 0) {
                    return;
                }
            }
        };
        self.renewals = Some(spawn(self.host.as_ref(), renew));
        Ok(loan)
    }

    /// Accepts the records that [`Loan::read`] has handed over. Returns how many of them this member no longer held.
    pub async fn accept(&mut self, loan: Loan) -> Result<usize, Error> {
        // A renewal that is cut short would close its connection, which releases the records.
        let mut sessions = self.sessions.lock().await;
        self.renewals = None;
        sessions.acknowledge(loan.taken, Acknowledgement::Accept).await
    }

    /// Releases what has not been accepted, and tells the coordinator. It may fail silently.
    pub async fn leave(self) {
        let close = async {
            let mut sessions = self.sessions.lock().await;
            drop(self.renewals);
            sessions.close().await;
        };
        _ = timeout(LEAVE_TIMEOUT, join(close, self.membership.leave())).await;
    }
}
