use sakia_state::Extent;

use super::*;

async fn paged() -> (Arc<World>, Broker, Vec<PartitionId>) {
    let world = World::new();
    let broker = world.paging_broker().await;
    let partitions = broker.topic("t", 2, &[]).await;
    broker.fill_sections(&partitions, 34).await;
    world.rest(&[]).await;
    assert!(broker.log(partitions[0]).extents().iter().any(|extent| extent.depth() == 3));
    (world, broker, partitions)
}

fn all_of(partitions: &[PartitionId]) -> Contents {
    partitions.iter().map(|partition| (*partition, numbered(*partition, 0..34))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_cluster_with_pages_is_verified_whole_and_restored() {
    let (world, _broker, partitions) = paged().await;
    let objects = objects_of(&world.store);
    let report = verified(&world, store_of(&objects), &Default::default()).await;
    assert_eq!((report.verdict(), &report.unreferenced_keys), (Verdict::Sound, &vec![]), "{report:?}");
    let target = store_of(&Objects::new());
    restored(&world, store_of(&objects), &target, Default::default()).await.unwrap();
    assert_eq!(contents(&world, target).await, all_of(&partitions));
}

#[tokio::test(start_paused = true)]
async fn harm_to_any_segment_or_index_object_is_named_and_a_salvage_does_without_the_index() {
    let (world, broker, partitions) = paged().await;
    let objects = objects_of(&world.store);
    let mut indexes = 0;
    for key in world.keys(keys::SEGMENTS) {
        let body = broker
            .node
            .bucket()
            .read_body::<sakia_wal::proto::SegmentBody>(&key, Key::parse(&key).unwrap().kind().unwrap());
        let body = body.await.unwrap().unwrap();
        let first = Extent::try_from(body.sections.iter().chain(&body.pages).next().unwrap().extent.unwrap()).unwrap();
        let sound = &objects[&key];
        for harmed in [None, Some([&sound[..20], &[!sound[20]], &sound[21..]].concat())] {
            let quick = harmed.is_none();
            let mut objects = objects.clone();
            objects.remove(&key);
            objects.extend(harmed.map(|bytes| (key.clone(), bytes.into())));
            let report = verified(&world, store_of(&objects), &verify::Request { quick, ..Default::default() }).await;
            assert_eq!(report.damage.keys().collect::<Vec<_>>(), [&key]);
            let lost = report.damage[&key].lost.iter().filter(|it| it.partition == 0).map(|it| it.offsets);
            assert_eq!(lost.collect::<Vec<_>>(), [first.offsets], "{key}");

            let target = store_of(&Objects::new());
            assert!(restored(&world, store_of(&objects), &target, Default::default()).await.is_err());
            if first.page().is_some() {
                indexes += 1;
                let target = store_of(&Objects::new());
                let request = restore::Request { salvage: true, ..Default::default() };
                assert!(restored(&world, store_of(&objects), &target, request).await.unwrap().dropped.is_empty());
                assert_eq!(contents(&world, target).await, all_of(&partitions));
            }
        }
    }
    assert!(indexes >= 20, "{indexes}");
}

#[tokio::test(start_paused = true)]
async fn a_restore_follows_paged_records_that_a_purge_has_moved() {
    let (world, broker, partitions) = paged().await;
    let progress: Arc<dyn Progress> = Arc::new(Warnings::default());
    let mut plans = Vec::new();
    let doomed = broker.topic("doomed", 1, &[]).await;
    broker.fill_sections(&[partitions[0], partitions[1], doomed[0]], 12).await;
    for topics in [["t".to_owned()].into(), Default::default()] {
        let target = store_of(&Objects::new());
        let request = restore::Request { topics, ..Default::default() };
        let plan = Plan::new(open(&world, world.remote_store()).await, target.clone(), request, progress.as_ref());
        plans.push((plan.await.unwrap(), target));
    }
    broker.delete_topic(doomed[0]).await;
    tokio::time::sleep(60 * SECOND).await;

    let (plan, target) = plans.remove(0);
    plan.run(target.clone(), None, &progress).await.unwrap();
    assert_eq!(contents(&world, target).await[&partitions[1]], numbered(partitions[1], 0..46));
    let (plan, target) = plans.remove(0);
    assert!(matches!(plan.run(target, None, &progress).await, Err(ArchiveError::Overtaken { .. })));
}
