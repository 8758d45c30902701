use std::net::IpAddr;

use futures::future::join_all;
use tokio::sync::oneshot::error::TryRecvError;

use super::*;
use crate::peer::Tasks;
use crate::peer::handshakes::{HANDSHAKES_MAX, Handshakes};
use crate::peer::keyring::{FAILURE_LIFE, GUESSES_PER_PERIOD, KEYS_MAX, Keyring, PERIOD};

fn keyring(cluster: &Cluster) -> Keyring {
    Keyring::new(cluster.bucket.clone(), Tasks(cluster.host.clone()))
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_invented_nonces_has_a_fixed_cost_and_a_new_key_is_still_found() {
    let cluster = Cluster::new().await;
    let keyring = keyring(&cluster);
    for period in 1..=3 {
        let key = cluster.publish(period).await;
        let invented = (0..1000).map(|nonce| keyring.claimed_key(period * 1000 + nonce));
        assert!(join_all(invented).await.iter().all(Result::is_err));
        assert_eq!(keyring.claimed_key(period).await, Ok(key.public_key()));
        assert_eq!(cluster.store.key_gets.load(Ordering::SeqCst), period * u64::from(GUESSES_PER_PERIOD + 1));
        assert_eq!(cluster.store.key_listings.load(Ordering::SeqCst), period);
        sleep(PERIOD).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_read_once_and_its_absence_is_soon_forgotten() {
    let cluster = Cluster::new().await;
    let keyring = keyring(&cluster);
    assert!(keyring.claimed_key(1).await.is_err());
    let key = cluster.publish(1).await;
    sleep(FAILURE_LIFE).await;
    for read in join_all((0..100).map(|_| keyring.claimed_key(1))).await {
        assert_eq!(read, Ok(key.public_key()));
    }
    assert_eq!(cluster.store.key_gets.load(Ordering::SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn the_keyring_is_bounded() {
    let keyring = keyring(&Cluster::new().await);
    for nonce in 0..KEYS_MAX as u64 + 10 {
        drop(keyring.key(nonce));
    }
    assert_eq!(keyring.len(), KEYS_MAX);
}

#[test]
fn at_the_limit_the_oldest_handshakes_of_the_most_crowded_address_are_closed() {
    let mut handshakes = Handshakes::default();
    let mut member = handshakes.enter(IpAddr::from([127, 0, 0, 2]));
    let mut crowd: Vec<_> = (0..3 * HANDSHAKES_MAX).map(|_| handshakes.enter(IpAddr::from([127, 0, 0, 3]))).collect();

    assert_eq!(member.try_recv(), Err(TryRecvError::Empty));
    let seated: Vec<bool> = crowd.iter_mut().map(|place| place.try_recv() == Err(TryRecvError::Empty)).collect();
    assert!(seated.is_sorted());
    assert_eq!(seated.iter().filter(|seated| **seated).count(), HANDSHAKES_MAX - 1);
}
