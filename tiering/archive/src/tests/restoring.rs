use sakia_wal::bucket::Bucket;
use sakia_wal::bucket::frame::Kind;

use super::*;
use crate::reader::Moment;

#[tokio::test(start_paused = true)]
async fn a_restore_that_is_cut_off_after_any_object_resumes_to_the_same_copy() {
    let world = varied(200_000).await;
    let source = store_of(&objects_of(&world.store));
    let whole = store_of(&Objects::new());
    let expected = contents(&world, source.clone()).await;
    let progress: Arc<dyn Progress> = Arc::new(Warnings::default());
    let plan = Plan::new(open(&world, source.clone()).await, whole.clone(), Default::default(), progress.as_ref())
        .await
        .unwrap();
    let cluster_id = plan.run(whole.clone(), None, &progress).await.unwrap().cluster_id;
    assert_eq!(contents(&world, whole.clone()).await, expected);

    let mut objects = objects_of(whole.as_ref());
    let marker = Bucket::of(whole.clone(), cluster_id).seal(Vec::new(), Kind::Restore, &plan.marker());
    assert_eq!(objects.insert(keys::RESTORE.into(), marker), None);
    let folders = [keys::RESTORE, keys::SEGMENTS, keys::JOURNAL, keys::FLOORS, keys::CHECKPOINTS];
    let order: Vec<_> =
        folders.iter().flat_map(|it| objects.iter().filter(move |(key, _)| key.starts_with(it))).collect();
    assert_eq!((order.len(), objects.len()), (8, 9));
    let prefixes = (1..=order.len()).map(|count| order[..count].to_vec());
    // Uploads overlap, so a later segment can be stored without an earlier one.
    for stored in prefixes.chain([vec![order[0], order[1], order[3]]]) {
        let target = store_of(&stored.iter().map(|(key, bytes)| ((*key).clone(), (*bytes).clone())).collect());
        let resumed = restored(&world, source.clone(), &target, Default::default()).await.unwrap();
        assert_eq!(resumed.reused_bytes > 0, stored.len() > 1);
        assert!(resumed.reused_bytes + resumed.written_bytes < 80_000_000, "{resumed:?}");
        assert_eq!((objects_of(target.as_ref()).len(), contents(&world, target).await), (8, expected.clone()));
    }
}

#[tokio::test(start_paused = true)]
async fn every_entry_of_the_history_can_be_restored_and_no_other() {
    let world = varied(100).await;
    let objects = objects_of(&world.store);
    let at = |slot| restore::Request { moment: Some((Moment::Entry(slot), String::new())), ..Default::default() };
    let refused = restored(&world, store_of(&objects), &store_of(&Objects::new()), at(1)).await;
    let Err(ArchiveError::OutsideHistory(available)) = refused else { panic!("{refused:?}") };
    assert!(available.first.0 > 1 && available.last.0 == world.state().slot().0);
    for slot in available.first.0 - 1..=available.last.0 + 1 {
        let target = store_of(&Objects::new());
        let result = restored(&world, store_of(&objects), &target, at(slot)).await;
        if !(available.first.0..=available.last.0).contains(&slot) {
            assert_eq!(
                (result.unwrap_err(), objects_of(target.as_ref()).len()),
                (ArchiveError::OutsideHistory(available), 0)
            );
            continue;
        }
        // The cluster as it was is its store without what came later.
        let mut then = objects.clone();
        then.retain(|key, _| match Key::parse(key) {
            Some(Key::Object(ObjectId::Entry(made)) | Key::Checkpoint(made)) => made.0 <= slot,
            Some(Key::Object(ObjectId::Upload(name) | ObjectId::Segment(name))) => name.birth <= slot,
            _ => true,
        });
        assert_eq!(
            (result.map(drop), contents(&world, target).await),
            (Ok(()), contents(&world, store_of(&then)).await)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn segments_alone_give_every_tiered_record_that_is_known_to_be_committed() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("shared", 1, &[]).await[0];
    let mut transactors = Vec::new();
    for id in ["committed", "aborted", "open"] {
        transactors.push(Transactor::new(&broker, id).await);
    }
    for _ in 0..2 {
        for transactor in &mut transactors {
            transactor.write(&broker, partition).await;
        }
        broker.fill(&[partition], 1, 10).await;
        tiered(&world).await;
    }
    transactors[0].end(&broker, true).await;
    transactors[1].end(&broker, false).await;
    tiered(&world).await;
    world.stop_all();
    let mut objects = objects_of(&world.store);
    objects.retain(|key, _| key.starts_with(keys::SEGMENTS));
    let target = store_of(&Objects::new());
    let request = restore::Request { salvage: true, ..Default::default() };
    let dropped = restored(&world, store_of(&objects), &target, request).await.unwrap().dropped;
    assert_eq!(dropped.iter().map(|it| it.range.offsets).collect::<Vec<_>>(), [OffsetRange::new(2, 7)]);
    let expected =
        [(0, "committed"), (3, "<1/0/3>"), (4, "committed"), (7, "<1/0/7>")].map(|(at, it)| (at, it.to_owned()));
    assert_eq!(contents(&world, target).await[&partition], expected);
}

#[tokio::test(start_paused = true)]
async fn a_salvage_gets_past_a_damaged_floor_and_says_where_a_young_segment_s_records_still_are() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("plain", 1, &[]).await[0];
    world.rest(&[]).await;
    broker.fill(&[partition], 2, 10).await;
    tiered(&world).await;
    world.stop_all();
    let mut objects = objects_of(&world.store);
    objects.retain(|key, _| !key.starts_with(keys::SEGMENTS));
    let salvage = || restore::Request { salvage: true, ..Default::default() };
    let dropped = restored(&world, store_of(&objects), &store_of(&Objects::new()), salvage()).await.unwrap().dropped;
    let slot = dropped[0].reason.split(' ').find_map(|word| word.parse().ok()).unwrap();
    let target = store_of(&Objects::new());
    let moment = Some((Moment::Entry(slot), String::new()));
    restored(&world, store_of(&objects), &target, restore::Request { moment, ..Default::default() }).await.unwrap();
    assert_eq!(contents(&world, target).await[&partition], numbered(partition, 0..2));

    objects.insert(keys::floor(1), "junk".into());
    let again = restored(&world, store_of(&objects), &store_of(&Objects::new()), salvage()).await.unwrap().dropped;
    assert_eq!(again[0].range, dropped[0].range);
}

#[tokio::test(start_paused = true)]
async fn a_salvage_leaves_out_all_of_an_aborted_transaction_that_began_before_an_open_one() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[]).await[0];
    broker.fill(&[partition], 1, 10).await;
    let mut transactors = [Transactor::new(&broker, "aborted").await, Transactor::new(&broker, "open").await];
    for writer in [0, 1, 0] {
        transactors[writer].write(&broker, partition).await;
        tiered(&world).await;
    }
    transactors[0].end(&broker, false).await;
    tiered(&world).await;
    world.stop_all();
    let target = store_of(&Objects::new());
    let request = restore::Request { salvage: true, ..Default::default() };
    restored(&world, store_of(&objects_of(&world.store)), &target, request).await.unwrap();
    assert_eq!(contents(&world, target).await[&partition], numbered(partition, 0..1));
}
