use std::fs::{self, File};

use futures::TryStreamExt;

use super::contract::keys;
use crate::directory::DirectoryStore;
use crate::{Part, Store, StoreError};

#[tokio::test]
async fn a_vanished_or_replaced_root_is_an_error_and_is_not_made_again() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("store");
    let store = DirectoryStore::open(&root).await.unwrap();
    fs::remove_dir_all(&root).unwrap();
    for replaced in [false, true] {
        if replaced {
            fs::create_dir(&root).unwrap();
        }
        assert!(matches!(store.get("a/b", Part::Whole).await, Err(StoreError::Refused(_))));
        assert!(store.create("a/b", "x".into()).await.is_err());
        assert!(store.list("a").try_next().await.is_err());
        assert!(store.delete(&["a/b".into()]).await.is_err());
        assert_eq!(root.exists(), replaced);
    }
}

#[tokio::test]
async fn files_of_dead_writers_are_cleared_and_those_of_live_ones_are_hidden() {
    let scratch = tempfile::tempdir().unwrap();
    let staging = scratch.path().join(".sakia-staging");
    fs::create_dir(&staging).unwrap();
    fs::write(staging.join("dead"), "half").unwrap();
    let live = File::create(staging.join("live")).unwrap();
    live.lock().unwrap();

    let store = DirectoryStore::open(scratch.path()).await.unwrap();
    assert!(!staging.join("dead").exists());
    store.create("a", "x".into()).await.unwrap();
    assert_eq!(keys(&store, "").await, ["a"]);
    assert_eq!(fs::read_dir(&staging).unwrap().count(), 1);

    live.unlock().unwrap();
    keys(&store, "").await;
    assert_eq!(fs::read_dir(&staging).unwrap().count(), 0);
}

#[tokio::test]
async fn a_long_listing_is_whole_and_deleting_it_leaves_no_folders() {
    let scratch = tempfile::tempdir().unwrap();
    let store = DirectoryStore::open(scratch.path()).await.unwrap();
    let written: Vec<_> = (0..2500).map(|n| format!("journal/{}/{n:04}", n / 700)).collect();
    for key in &written {
        let path = scratch.path().join(key);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::create(path).unwrap();
    }
    assert_eq!(keys(&store, "journal").await, written);
    store.delete(&written).await.unwrap();
    assert!(!scratch.path().join("journal").exists());
}

#[tokio::test]
async fn a_key_cannot_leave_the_root() {
    let scratch = tempfile::tempdir().unwrap();
    let store = DirectoryStore::open(&scratch.path().join("store")).await.unwrap();
    for key in ["../outside", scratch.path().join("outside").to_str().unwrap(), "a//b", ""] {
        assert!(matches!(store.create(key, "x".into()).await, Err(StoreError::Refused(_))), "{key}");
    }
}

#[tokio::test]
async fn a_file_in_place_of_the_root_is_refused_with_a_remedy() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = DirectoryStore::open(file.path()).await.err().unwrap();
    assert!(matches!(&error, StoreError::Refused(text) if text.contains("--store")), "{error}");
}
