use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use prost::Message;
use sakia_records::crc32c;
use sakia_state::{Extent, Offset, Slot, Source, State};
use sakia_tiering::segment::{index_range, section_range};
use sakia_wal::journal::View;
use sakia_wal::journal::checkpoint::Parts;
use sakia_wal::proto::SectionIndex;

use super::*;
use crate::reader::{PIECE_BYTES, Piece};
use crate::verify::skim::Skim;

type Change = &'static dyn Fn(&mut SectionIndex);

/// Every record that can no longer be read as it was must lie in a range that the report lists.
async fn assert_losses_are_listed(world: &Arc<World>, objects: &Objects, before: &Contents, report: &Report) {
    let target = store_of(&Objects::new());
    let request = restore::Request { salvage: true, ..Default::default() };
    let dropped = restored(world, store_of(objects), &target, request).await.unwrap().dropped;
    let after = contents(world, target).await;
    let state = world.state();
    for (partition, records) in before {
        let kept = after.get(partition).cloned().unwrap_or_default();
        let name = &state.topic_of(*partition).unwrap().name;
        assert!(kept.iter().all(|record| records.binary_search(record).is_ok()), "a salvage invented a record");
        for (offset, value) in records.iter().filter(|record| kept.binary_search(record).is_err()) {
            let holds = |it: &verify::Lost| {
                (it.topic.as_str(), it.partition) == (name, partition.index)
                    && (it.offsets.base..it.offsets.end).contains(&Offset(*offset))
            };
            let is_untold = report.damage.values().any(|damage| damage.hides_more);
            assert!(is_untold || dropped.iter().any(|it| holds(&it.range)), "{name} {offset} {dropped:?} {report:?}");
            // A transaction's records also go when only its marker is lost.
            let is_listed = report.damage.values().flat_map(|damage| &damage.lost).any(holds);
            assert!(is_untold || is_listed || value == "c", "{name} {offset} {report:?}");
        }
    }
}

async fn harm_every_object(record_bytes: usize, chosen: impl Fn(&str) -> bool, flips: usize) {
    let world = varied(record_bytes).await;
    let objects = objects_of(&world.store);
    let before = contents(&world, store_of(&objects)).await;
    let sound = verified(&world, store_of(&objects), &Default::default()).await;
    assert_eq!((sound.verdict(), &sound.unreferenced_keys), (Verdict::Sound, &vec![]), "{sound:?}");
    assert!(
        ["audit", "checkpoints", "floors", "journal", "members", "segments", "wal"]
            .iter()
            .all(|it| !world.keys(it).is_empty())
    );
    let request = verify::Request { expected_tip: sound.tip.map(|(tip, _)| tip), ..Default::default() };

    let seed = std::env::var("SAKIA_DAMAGE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    for (key, bytes) in objects.iter().filter(|(key, _)| chosen(key)) {
        let flipped = (0..flips).map(|turn| {
            // Half of them in the metadata at its end, which is a small part of most objects.
            let span = if turn % 2 == 0 { bytes.len() } else { bytes.len().min(200) };
            let at = bytes.len() - 1 - random.next_u32() as usize % span;
            let mut changed = bytes.to_vec();
            changed[at] ^= 1 << (random.next_u32() % 8);
            (format!("byte {at}"), Some(changed.into()))
        });
        let resized =
            [bytes.slice(..bytes.len() / 2), bytes.slice(1..), [b"x", &bytes[..]].concat().into(), Bytes::new()];
        let resized = resized.map(|bytes| (format!("size {}", bytes.len()), Some(bytes)));
        // Nothing refers to these, and nothing is lost with them.
        let may_go = key.starts_with(keys::MEMBERS) || Some(key) == world.keys(keys::CHECKPOINTS).iter().max();
        let removed = (!may_go).then(|| ("removed".to_owned(), None));
        for (turn, (harm, bytes)) in removed.into_iter().chain(flipped).chain(resized).enumerate() {
            let mut harmed = objects.clone();
            harmed.remove(key);
            harmed.extend(bytes.map(|bytes| (key.clone(), bytes)));
            let report = verified(&world, store_of(&harmed), &request).await;
            let story = format!("seed {seed}, {key}, {harm}: {report:?}");
            if harm == "removed" && Some(key) == world.keys(keys::FLOORS).iter().max() {
                assert!(report.verdict() == Verdict::Damaged && report.notes[0].contains("newest floor"), "{story}");
            } else {
                assert_eq!(report.damage.keys().collect::<Vec<_>>(), [key], "{story}");
            }
            if turn < 3 {
                assert_losses_are_listed(&world, &harmed, &before, &report).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_harm_to_any_object_is_found_and_named_and_a_salvage_lists_what_it_drops() {
    harm_every_object(100, |_| true, 12).await;
}

#[tokio::test(start_paused = true)]
async fn the_same_holds_for_segments_that_are_read_in_pieces() {
    let is_first = Mutex::new(true);
    harm_every_object(
        PIECE_BYTES as usize / 30,
        |key| key.starts_with(keys::SEGMENTS) && std::mem::take(&mut is_first.lock()),
        6,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_passes_its_checksums_must_still_equal_a_replay() {
    let world = varied(100).await;
    let mut objects = objects_of(&world.store);
    let key = world.keys(keys::CHECKPOINTS).into_iter().max().unwrap();
    let slot = keys::slot_in(&key, keys::checkpoint).unwrap();
    let view = open(&world, store_of(&objects)).await.journal().read_checkpoint(slot).await.unwrap();
    let mut forged = State::default();
    let is_producer = |record: &sakia_state::proto::Record| {
        matches!(record.kind, Some(sakia_state::proto::record::Kind::Producer(_)))
    };
    view.state.records().filter(|record| !is_producer(record)).for_each(|record| forged.restore(record).unwrap());
    objects.remove(&key);
    let store = store_of(&objects);
    let view = View { state: Arc::new(forged), ..view };
    open(&world, store.clone())
        .await
        .journal()
        .write_checkpoint(&view, &Parts::default(), Default::default)
        .await
        .unwrap();
    let report = verified(&world, store, &verify::Request { quick: true, ..Default::default() }).await;
    assert_eq!(report.damage[&key].reason, "it differs from a replay of the journal");
}

#[tokio::test(start_paused = true)]
async fn an_index_that_passes_its_checksums_must_still_agree_with_the_batches() {
    let world = varied(100).await;
    let state = world.state();
    let (partition, log) = state.logs().last().unwrap();
    let stored = |extent: &Arc<Extent>| {
        let section = *extent.section()?;
        let object = world.object(&keys::object(extent.stored()?.0));
        let index =
            SectionIndex::decode(&object[index_range(&section).start as usize..section_range(&section).end as usize])
                .unwrap();
        let has_its_marker = index.aborts.first().is_some_and(|it| it.marker_offset < extent.offsets.end.0);
        has_its_marker.then(|| (extent.clone(), section, index, object))
    };
    let (extent, section, index, object) = log.extents().iter().find_map(stored).unwrap();
    // The first block's checksum is made to fit a byte that is flipped in it.
    let forge = |flipped: Option<usize>, change: Change| {
        let mut batches = object[section.position as usize..index_range(&section).start as usize].to_vec();
        let mut index = index.clone();
        if let Some(at) = flipped {
            batches[at] ^= 1;
            index.blocks[0].checksum = crc32c(&batches[..index.blocks[0].end_position as usize]);
        }
        change(&mut index);
        let index = index.encode_to_vec();
        let bytes = [&batches[..], &index].concat();
        let section =
            sakia_state::proto::Section { index_length: index.len() as u32, index_checksum: crc32c(&index), ..section };
        let extent = Arc::new(Extent { source: Source::Section(Box::new(section)), ..Extent::clone(&extent) });
        let piece = Piece { span: Span::whole(partition, &extent), blocks: None };
        let mut skim = Skim::of(&piece).unwrap();
        bytes.chunks(100).for_each(|bytes| skim.push(bytes));
        let skimmed = skim.finish();
        let checksum = crc32c(&bytes);
        let part = piece.decode(&bytes.into());
        let lost = part.lost.first().map(|loss| loss.reason.clone());
        let flaw = lost.or(verify::indexes::check(&part).err().map(String::from));
        assert_eq!(skimmed, flaw.is_none().then_some(checksum), "{flaw:?}");
        flaw
    };
    for (at, reason) in [(0, "outside its block"), (8, "whole batches"), (61, "its checksum does not match")] {
        assert!(forge(Some(at), &|_| ()).is_some_and(|found| found.contains(reason)), "{reason}");
    }
    let check = |change: Change| forge(None, change);
    assert_eq!(check(&|_| ()), None);
    let changes: [(Change, &str); 7] = [
        (&|index| index.blocks[0].checksum ^= 1, "a block fails its checksum"),
        (&|index| index.blocks[0].max_timestamp -= 1, "a time index"),
        (&|index| index.blocks[0].end_offset -= 1, "an index is out of order"),
        (&|index| index.partition = None, "another partition"),
        (&|index| index.aborts[0].producer_id += 1, "disagrees with the markers"),
        (&|index| index.aborts[0].marker_offset += 1, "disagrees with the markers"),
        (&|index| index.aborts.push(index.aborts[0]), "out of order"),
    ];
    for (change, reason) in changes {
        assert!(check(change).is_some_and(|found| found.contains(reason)), "{reason}: {:?}", check(change));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_end_shows_even_after_the_cluster_has_written_on_and_collected_the_slot() {
    let world = varied(100).await;
    let (tip, _) = verified(&world, store_of(&objects_of(&world.store)), &Default::default()).await.tip.unwrap();
    let request = verify::Request { expected_tip: Some(tip.to_string().parse().unwrap()), ..Default::default() };
    for is_cut in [false, true] {
        let mut objects = objects_of(&world.store);
        objects.retain(|key, _| !is_cut || *key != keys::entry(Slot(tip.slot)));
        let later = World::new();
        objects.into_iter().for_each(|(key, bytes)| later.set(&key, Some(bytes)));
        later.clock_shift_ms.store(world.now_ms() - later.now_ms(), Ordering::SeqCst);
        assert_eq!(
            verified(&later, store_of(&objects_of(&later.store)), &Default::default()).await.verdict(),
            Verdict::Sound
        );
        (0..2).for_each(|_| later.skip_nonce());
        let broker = later.broker().await;
        broker.topic("more", 1, &[]).await;
        until(|| later.keys(keys::CHECKPOINTS) == [keys::checkpoint(broker.node.state().slot())]).await;
        let report = verified(&later, store_of(&objects_of(&later.store)), &request).await;
        assert_eq!(report.verdict(), if is_cut { Verdict::Damaged } else { Verdict::Sound }, "{report:?}");
        later.stop_all();
    }
}
