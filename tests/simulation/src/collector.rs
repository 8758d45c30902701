//! A small garbage collector: checkpoint, floor, delete. R4 and R5 matter only when entries are collected.

use std::sync::Arc;
use std::time::Duration;

use sakia_state::{ObjectId, Slot};
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::{Bucket, BucketError, keys};
use sakia_wal::journal::Journal;
use sakia_wal::journal::checkpoint::Parts;
use sakia_wal::proto::FloorBody;
use tokio::time::sleep;

use crate::plan::Sabotage;
use crate::surroundings::FaultyStore;
use crate::world::World;

pub(crate) async fn collect(world: Arc<World>) {
    while world.healed.run_until_cancelled(sleep(world.plan.tier_interval)).await.is_some() {
        if let Err(error) = round(&world).await {
            world.run.trace("collector", format_args!("{error}"));
        }
    }
}

async fn round(world: &Arc<World>) -> Result<(), BucketError> {
    let store = Arc::new(FaultyStore::new(world, &world.outside, usize::MAX));
    let Some(bucket) = Bucket::open(store).await? else { return Ok(()) };
    let journal = Journal::new(Arc::new(bucket));
    let (bucket, floor) = (journal.bucket(), journal.read_floor().await?);
    let view = world.witness.lock().view();
    let (state, sabotage) = (&view.state, world.plan.sabotage);
    if state.slot() <= floor.checkpoint {
        return Ok(());
    }
    journal.write_checkpoint(&view, &Parts::default(), Default::default).await?;
    let kept = |slot: Slot| {
        state.live_bytes(ObjectId::Entry(slot)) > 0
            || (sabotage != Some(Sabotage::DeleteTakeovers) && state.takeovers().any(|takeover| takeover == slot))
    };
    let doomed: Vec<String> = (1..state.slot().0).map(Slot).filter(|slot| !kept(*slot)).map(keys::entry).collect();
    if sabotage == Some(Sabotage::DeleteBeforeFloor) {
        bucket.store().delete(&doomed).await?;
        sleep(Duration::from_secs(10)).await;
    }
    let body = FloorBody { number: floor.number + 1, checkpoint: state.slot().0 };
    bucket.put(&keys::floor(body.number), bucket.seal(Vec::new(), Kind::Floor, &body)).await;
    Ok(bucket.store().delete(&doomed).await?)
}
