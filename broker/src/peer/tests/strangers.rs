use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::peer::handshakes::HANDSHAKES_MAX;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Waits for a byte or for the connection's end.
async fn says_anything(stream: &mut (impl AsyncRead + Unpin)) -> bool {
    soon(stream.read_u8()).await.is_ok()
}

/// Whether the broker sends one byte of HTTP/2 to the holder of `key`, who knows the broker's public key.
async fn is_spoken_to(broker: &Broker, key: &PeerKey) -> bool {
    let server_key = broker.node.bucket().member_key(broker.process.nonce).await.unwrap().unwrap();
    let socket = TcpStream::connect(&broker.process.peer_address).await.unwrap();
    let mut stream = key.connector(server_key).unwrap().connect(key.claimed_name().unwrap(), socket).await.unwrap();
    let _ = stream.write_all(HTTP2_PREFACE).await;
    says_anything(&mut stream).await
}

#[tokio::test]
async fn only_the_holder_of_a_published_key_is_spoken_to() {
    let cluster = Cluster::new().await;
    let elsewhere = Cluster::new().await;
    let broker = cluster.broker(1).await;
    let member = cluster.publish(2).await;
    let other_member = cluster.publish(3).await;
    assert!(is_spoken_to(&broker, &member).await);

    let mut borrowed_name = other_member;
    borrowed_name.nonce = 2;
    let refused = [
        ("a stranger", PeerKey::generate(9).unwrap()),
        ("a wrong key for a published nonce", PeerKey::generate(2).unwrap()),
        ("a wrong key for the broker's own nonce", PeerKey::generate(1).unwrap()),
        ("a public key without its private half", PeerKey::generate(2).unwrap().showing(member.public_key())),
        ("a member under another's nonce", borrowed_name),
        ("a member of another bucket", elsewhere.publish(4).await),
    ];
    for (who, key) in refused {
        assert!(!is_spoken_to(&broker, &key).await, "{who}");
        assert!(greet(&cluster.link(key), &broker.process).await.is_err(), "{who}");
    }
    greet(&cluster.link(member), &broker.process).await.unwrap();
}

#[tokio::test]
async fn a_key_copied_from_another_bucket_admits_nobody() {
    let cluster = Cluster::new().await;
    let elsewhere = Cluster::new().await;
    let broker = cluster.broker(1).await;
    let key = elsewhere.publish(2).await;
    let object = elsewhere.store.get(&keys::member(2), Part::Whole).await.unwrap().unwrap();
    cluster.store.create(&keys::member(2), object).await.unwrap();
    assert!(!is_spoken_to(&broker, &key).await);
}

#[tokio::test]
async fn plain_http2_gets_a_tls_alert_at_most() {
    let broker = Cluster::new().await.broker(1).await;
    let mut socket = TcpStream::connect(&broker.process.peer_address).await.unwrap();
    socket.write_all(HTTP2_PREFACE).await.unwrap();
    let mut answer = Vec::new();
    let _ = soon(socket.read_to_end(&mut answer)).await;
    assert!(matches!(answer[..], [] | [21, _, _, 0, 2, _, _]), "{answer:?}");
}

#[tokio::test]
async fn another_process_at_the_expected_address_never_completes_a_handshake() {
    let cluster = Cluster::new().await;
    let meant = cluster.publish(1).await;
    let link = cluster.link(cluster.publish(2).await);
    let answering = [
        ("another member", cluster.publish(3).await, false),
        ("a wrong key", PeerKey::generate(1).unwrap(), false),
        ("the public half alone", PeerKey::generate(1).unwrap().showing(meant.public_key()), false),
        ("the process that was meant", meant, true),
    ];
    for (who, key, completes) in answering {
        let (listener, peer_address) = listen().await;
        let to = Process { nonce: 1, peer_address, ..Process::default() };
        let accept = async { key.acceptor().unwrap().accept(listener.accept().await.unwrap().0).await.is_ok() };
        let (completed, _) = tokio::join!(soon(accept), greet(&link, &to));
        assert_eq!(completed, completes, "{who}");
    }
}

#[tokio::test]
async fn idle_connections_are_closed_and_keep_no_member_out() {
    let cluster = Cluster::new().await;
    let broker = cluster.broker(1).await;
    let mut idle = Vec::new();
    for _ in 0..HANDSHAKES_MAX + 10 {
        idle.push(TcpStream::connect(&broker.process.peer_address).await.unwrap());
    }
    greet(&cluster.link(cluster.publish(2).await), &broker.process).await.unwrap();
    for socket in &mut idle {
        assert!(!says_anything(socket).await);
    }
}

#[tokio::test]
async fn invented_nonces_cost_few_requests_and_keep_no_new_broker_out() {
    let cluster = Cluster::new().await;
    let broker = cluster.broker(1).await;
    let began = tokio::time::Instant::now();
    let mut stranger = PeerKey::generate(100).unwrap();
    let mut knock = async || {
        stranger.nonce += 1;
        assert!(greet(&cluster.link(stranger.clone()), &broker.process).await.is_err());
    };
    for _ in 0..100 {
        knock().await;
    }
    let allowed = (began.elapsed().as_secs() + 2) * u64::from(crate::peer::keyring::GUESSES_PER_PERIOD);
    // Each knock reads the broker's own key once.
    assert!(cluster.store.key_gets.load(Ordering::SeqCst) - 100 <= allowed);

    let knocking = async {
        loop {
            knock().await;
        }
    };
    tokio::select! {
        () = knocking => {}
        second = cluster.broker(2) => assert_eq!(second.node.state().members().count(), 2),
    }
}
