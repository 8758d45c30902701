//! `sakia serve`: starts a broker and stops it on a signal.

use anyhow::Context;
use sakia_wal::store;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::listen::bind;
use crate::settings::Flags;
use crate::{commands, http, logging, output};

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let settings = flags.resolve()?;
    settings.check_for_serving()?;
    logging::start(settings.log_format, settings.log_level)?;
    let metrics = http::record_metrics()?;
    let stop = stop_on_signal()?;

    let kafka = bind("--listen", &settings.listen, settings.advertise.as_ref()).await?;
    let peers = bind("--peer-listen", &settings.peer_listen, settings.peer_advertise.as_ref()).await?;
    let web = bind("--http-listen", &settings.http_listen, None).await?;

    let start = async {
        let store = store::open(&settings.store, &settings.open_options()).await?;
        store::probe(store.as_ref(), rand::random()).await.map(|()| store)
    };
    let Some(started) = stop.run_until_cancelled(start).await else { return Ok(()) };
    let _store = started.with_context(|| format!("cannot start on {}", settings.store))?;

    let stopping = stop.clone();
    http::start(web.socket, metrics, move || if stopping.is_cancelled() { Err("stopping".into()) } else { Ok(()) });

    settings.log(settings.puts_per_second().await);
    output::line(&format!("store: {}", settings.store))?;
    output::line(&format!("kafka: {}", kafka.bound))?;
    output::line(&format!("peers: {}", peers.bound))?;
    output::line(&format!("http: http://{}", web.bound))?;
    output::line(&format!("try: {}", commands::suggestion(&kafka.advertised)))?;

    stop.cancelled().await;
    tracing::info!("stopping");
    Ok(())
}

fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind).context("cannot watch for signals")?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
