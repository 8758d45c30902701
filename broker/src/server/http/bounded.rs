//! Limits the number and the life of connections (R12), which axum does not. Each serves one request.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sakia_wal::Host;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

const CONNECTIONS_MAX: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// At the limit the oldest connection makes room, so that idle ones cannot keep a health probe waiting.
pub(super) struct Bounded {
    host: Arc<dyn Host>,
    socket: TcpListener,
    /// Each is cancelled to close its connection, or when that has closed.
    connections: VecDeque<CancellationToken>,
}

impl Bounded {
    pub fn new(host: Arc<dyn Host>, socket: TcpListener) -> Bounded {
        Bounded { host, socket, connections: VecDeque::new() }
    }
}

impl axum::serve::Listener for Bounded {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (mut client, address) = axum::serve::Listener::accept(&mut self.socket).await;
        self.connections.retain(|connection| !connection.is_cancelled());
        if self.connections.len() >= CONNECTIONS_MAX
            && let Some(oldest) = self.connections.pop_front()
        {
            oldest.cancel();
        }
        let (mut near, far) = duplex(16 * 1024);
        let closed = CancellationToken::new();
        self.connections.push_back(closed.clone());
        self.host.spawn(Box::pin(async move {
            closed.run_until_cancelled(timeout(CONNECTION_TIMEOUT, copy_bidirectional(&mut client, &mut near))).await;
            closed.cancel();
        }));
        (far, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
