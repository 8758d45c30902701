use super::*;

const OBJECT: &str = "segments/1-2-3";
const QUEUE_BYTES: usize = 8 << 20;

fn content(length: usize) -> Bytes {
    (0..length).map(|index| (index * 31 % 251) as u8).collect()
}

fn open(directory: &Path, bytes_max: u64) -> DiskTier {
    DiskTier::open(directory, bytes_max, 7, QUEUE_BYTES).unwrap()
}

/// Inserts a piece, and waits until the writing thread has done all that was queued.
async fn put(disk: &DiskTier, object: &str, position: u64, bytes: Bytes) {
    disk.insert(object.into(), position, [bytes.slice(..bytes.len() / 3), bytes.slice(bytes.len() / 3..)].into());
    drop(
        tokio::time::timeout(Duration::from_secs(60), disk.queue_room.acquire_many(QUEUE_BYTES as u32)).await.unwrap(),
    );
}

fn files(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory.join(FOLDER)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn any_range_of_a_piece_is_read_back_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let bytes = content(200_000);
    put(&open(directory.path(), 1 << 20), OBJECT, 1000, bytes.clone()).await;
    let disk = open(directory.path(), 1 << 20);
    for range in [0..200_000, 0..1, 65_535..65_537, 65_536..131_072, 199_999..200_000] {
        let read = disk.get(OBJECT, &(range.start as u64 + 1000..range.end as u64 + 1000)).await;
        assert_eq!(read, Some(bytes.slice(range)));
    }
    assert_eq!(disk.get(OBJECT, &(999..1001)).await, None);
    assert_eq!(disk.get(OBJECT, &(1000..201_001)).await, None);
}

#[tokio::test]
async fn a_flipped_cut_renamed_or_deleted_file_is_a_miss_and_can_be_filled_again() {
    let harms: [fn(&Path); 4] = [
        |path| fs::write(path, fs::read(path).unwrap().iter().map(|byte| byte ^ 1).collect::<Vec<_>>()).unwrap(),
        |path| fs::write(path, &fs::read(path).unwrap()[..65_540]).unwrap(),
        |path| {
            file::write(path.parent().unwrap(), "other", &[content(100_000)]).unwrap();
            fs::rename(path.with_file_name("other"), path).unwrap();
        },
        |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    for harm in harms {
        let directory = tempfile::tempdir().unwrap();
        let disk = open(directory.path(), 1 << 20);
        put(&disk, OBJECT, 0, content(100_000)).await;
        harm(&files(directory.path())[0]);
        assert_eq!(disk.get(OBJECT, &(0..100_000)).await, None);
        put(&disk, OBJECT, 0, content(100_000)).await;
        assert_eq!(disk.get(OBJECT, &(0..100_000)).await, Some(content(100_000)));
    }
}

#[tokio::test]
async fn the_least_recently_used_pieces_make_room() {
    let directory = tempfile::tempdir().unwrap();
    let disk = open(directory.path(), 3 * 4096);
    for object in ["a", "b", "c"] {
        put(&disk, object, 0, content(4000)).await;
    }
    assert!(disk.get("a", &(0..1)).await.is_some());
    put(&disk, "d", 0, content(4000)).await;
    put(&disk, "too-large", 0, content(20_000)).await;
    for (object, kept) in [("a", true), ("b", false), ("c", true), ("d", true), ("too-large", false)] {
        assert_eq!(disk.get(object, &(0..1)).await.is_some(), kept, "{object}");
    }
    assert_eq!(files(directory.path()).len(), 3);
}

#[tokio::test]
async fn another_clusters_pieces_go_and_a_strangers_files_stay() {
    let directory = tempfile::tempdir().unwrap();
    put(&DiskTier::open(directory.path(), 1 << 20, 8, QUEUE_BYTES).unwrap(), OBJECT, 0, content(10)).await;
    let notes = directory.path().join(FOLDER).join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    assert_eq!(open(directory.path(), 1 << 20).get(OBJECT, &(0..10)).await, None);
    assert_eq!(files(directory.path()), [notes]);
}

#[tokio::test]
async fn a_directory_that_takes_no_writes_costs_only_misses() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(FOLDER), "a file where the folder should be").unwrap();
    let disk = open(directory.path(), 1 << 20);
    put(&disk, OBJECT, 0, content(10)).await;
    assert_eq!(disk.get(OBJECT, &(0..10)).await, None);
}

#[tokio::test]
async fn no_other_user_may_enter_the_folder_whether_it_was_found_open_or_is_made_again() {
    let directory = tempfile::tempdir().unwrap();
    let folder = directory.path().join(FOLDER);
    let mode = || fs::metadata(&folder).unwrap().permissions().mode() & 0o777;
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let disk = open(directory.path(), 1 << 20);
    put(&disk, OBJECT, 0, content(10)).await;
    assert_eq!(mode(), 0o700);

    fs::remove_dir_all(&folder).unwrap();
    put(&disk, OBJECT, 10, content(10)).await;
    assert_eq!(mode(), 0o700);
}
