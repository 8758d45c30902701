//! `sakia serve`: starts a broker and stops it on a signal.

mod bus;
mod founding;
mod lifecycle;
mod plan;
mod ports;
#[cfg(test)]
mod tests;
mod wal;
mod withheld;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use sakia_broker::peer::{GrpcLink, PeerKey};
use sakia_broker::server::health::{self, HealthConfig};
use sakia_broker::server::http::{self, HttpConfig};
use sakia_broker::{Broker, BrokerConfig};
use sakia_import::SourceConfig;
use sakia_state::FORMAT_VERSION;
use sakia_state::proto::{Member, Process};
use sakia_store::Location;
use sakia_wal::bucket::Bucket;
use sakia_wal::{Host, NodeError};

use self::ports::Ports;
use crate::bind::{Bound, bind};
use crate::settings::{Flags, Settings};
use crate::{commands, host, logging, output, process, secrets};

const JOIN_WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// For each request to the registry of `--registry-url`, while producers wait.
const REGISTRY_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let (settings, shareable_settings) = flags.resolve_and_share()?;
    settings.check_for_serving()?;
    let log = logging::start(settings.log_format, settings.log_level)?;
    let host: Arc<dyn Host> = Arc::new(host::ThisHost);
    let (metrics, totals) = http::record_metrics(&*host)?;
    let stop = host::stop_on_signal()?;
    crate::allocator::trim_above(settings.memory).context("cannot start threads")?;

    let kafka = Ports::open(&settings).await?;
    let peers = bind("--peer-listen", &settings.peer_listen, settings.peer_advertise.as_ref()).await?;
    let web = bind("--http-listen", &settings.http_listen, None).await?;
    let peers_bound = peers.bound;
    let key = PeerKey::generate(host.random())?;
    let bus = bus::listen(&settings.fleet, &peers.advertised.host, &key, kafka.has_logins())?;
    let token = secrets::http_token(settings.http_token_file.as_deref())?;

    let serving = Arc::new(OnceLock::<Arc<Broker>>::new());
    let observed = Arc::clone(&serving);
    let stopping = stop.clone();
    let is_exposed = kafka.has_logins() && !web.bound.ip().to_canonical().is_loopback();
    let scraped = Arc::clone(&serving);
    let named_metrics = Arc::new(move || scraped.get().into_iter().for_each(|broker| broker.record_named_metrics()));
    let config = HttpConfig {
        metrics,
        process_metrics: process::metrics,
        named_metrics,
        bus: bus.listener.clone(),
        token,
        is_exposed,
    };
    let http_withholds_names = config.withholds_names();
    let shareable_metrics = config.shareable_metrics();
    http::start(&host, web.socket, config, move || match observed.get() {
        _ if stopping.is_cancelled() => Err("stopping".into()),
        Some(broker) => broker.node().readiness().map_err(|reason| reason.to_string()),
        None => Err("starting".into()),
    });

    let starting = async {
        let (broker, wal_store) = start(host, &settings, &kafka, peers, key, &bus.advertised, log).await?;
        withheld::report(broker.node(), http_withholds_names, bus.listener.withholds_names());
        let config = HealthConfig {
            bus: bus.listener.clone(),
            totals,
            host_name: host::host_name(),
            machine_id: host::machine_id(),
            settings: settings.published(broker.node().bucket().wal_tariff()),
            shareable_settings,
            shareable_metrics,
        };
        anyhow::Ok((health::start(&broker, config).await?, broker, wal_store))
    };
    let Some(started) = stop.run_until_cancelled(starting).await else {
        return Ok(());
    };
    let (reporting, broker, wal_store) = started.with_context(|| format!("cannot start on {}", settings.store))?;
    let kafka_lines = kafka.lines();
    let suggestion = kafka.is_open().then(|| commands::suggestion(kafka.advertised()));
    kafka.serve(&broker);
    serving.get_or_init(|| Arc::clone(&broker));

    output::line(&format!("store: {}", settings.store))?;
    wal_store.iter().try_for_each(|location| output::line(&format!("wal store: {location}")))?;
    founding::line(broker.node(), &settings.store).iter().try_for_each(|line| output::line(line))?;
    kafka_lines.iter().try_for_each(|line| output::line(line))?;
    output::line(&format!("peers: {peers_bound}"))?;
    output::line(&format!("zenoh: {}", bus.bound))?;
    output::line(&format!("http: http://{}", web.bound))?;
    suggestion.iter().try_for_each(|command| output::line(&format!("try: {command}")))?;

    if let Some(error) = stop.run_until_cancelled(broker.node().failed()).await {
        if matches!(error, NodeError::StoreChanged(_)) {
            // The node has stopped. Those who watch the fleet should hear why.
            stop.run_until_cancelled(reporting.next_report()).await;
        }
        return Err(error).context("the broker cannot go on");
    }
    tracing::info!("stopping");
    broker.stop().await;
    reporting.finish().await;
    Ok(())
}

/// Opens the store and joins its cluster. Gives the WAL store too, if there is one.
async fn start(
    host: Arc<dyn Host>,
    settings: &Settings,
    kafka: &Ports,
    peers: Bound,
    key: PeerKey,
    zenoh: &str,
    log: logging::Log,
) -> anyhow::Result<(Arc<Broker>, Option<Location>)> {
    let nonce = key.nonce;
    let access = commands::source_access(settings.import_config.as_deref())?;
    let import = settings.import_from.clone().map(|bootstrap| SourceConfig { bootstrap: bootstrap.0, access });
    let reach = |url| {
        commands::registry_client(url, "--registry-config", settings.registry_config.as_deref(), REGISTRY_TIMEOUT)
    };
    let outside_registry =
        settings.registry_url.as_deref().map(reach).transpose().context("--registry-url")?.map(Arc::new);
    let audit_signer = commands::audit::signer(&settings.audit)?;
    // A slip in these must not leave a cluster behind that was founded without them.
    if let Some(given) = &settings.wal_store {
        crate::wal::destination(&settings.store, Some(given), settings.wal_profile.as_deref())?;
    }
    let store = sakia_store::open(&settings.store, &settings.open_options()).await?;
    sakia_store::probe(store.as_ref(), nonce).await?;
    lifecycle::refuse_founding(&store, &settings.store, &settings.open_options()).await?;
    let bucket = Arc::new(Bucket::open_or_create(store, &host).await?);
    let wal_store = wal::open(&bucket, settings, nonce).await?;

    let tariff = bucket.wal_tariff();
    let put_budget = settings.puts_per_second(tariff);
    let config = BrokerConfig {
        member: Member {
            process: Some(Process { nonce, peer_address: peers.advertised.to_string(), host: host::name() }),
            zone: settings.zone.clone().unwrap_or_default(),
            endpoints: kafka.endpoints(),
            reader_version: FORMAT_VERSION,
            software_version: env!("CARGO_PKG_VERSION").into(),
            fleet_endpoint: zenoh.into(),
            aliases: settings.aliases(tariff),
        },
        public_key: key.public_key(),
        put_budget: put_budget.map(|puts| puts.get().into()),
        cross_zone_bytes: settings.cross_zone_bytes(tariff).try_into()?,
        memory_bytes: settings.memory.try_into()?,
        tier_interval: settings.tier_interval,
        history: settings.history,
        founding_settings: settings.cluster.clone(),
        default_partitions: settings.default_partitions.try_into()?,
        auto_create_topics: settings.auto_create_topics,
        limits: settings.limits.claim(),
        import,
        outside_registry,
        audit_signer,
        loggers: Some(Arc::new(log)),
        security: kafka.security(&bucket).await?,
    };
    let link = GrpcLink::new(key, Arc::clone(&bucket), Arc::clone(&host))?;
    let broker = Broker::start(config, host, bucket, Arc::clone(&link) as _).await?;
    if let Some((directory, bytes_max)) = settings.cache_dir.as_ref().zip(settings.cache_size) {
        broker.keep_on_disk(directory, bytes_max).context("cannot start the disk tier")?;
    }
    tokio::spawn(link.serve(peers.socket, Arc::clone(broker.node())));
    loop {
        if let Ok(joined) = tokio::time::timeout(JOIN_WARNING_INTERVAL, broker.joined()).await {
            break joined?;
        }
        let sequencer = broker.node().state().sequencer().map(|process| process.peer_address.clone());
        tracing::warn!(
            sequencer,
            "still joining; check that the store and the sequencer's peer address can be reached"
        );
    }
    broker.node().spawn_until_stopped(founding::note_unapplied(Arc::clone(broker.node()), settings.cluster.clone()));
    broker.node().spawn_until_stopped(founding::note_while_new(Arc::clone(broker.node())));
    for (location, options) in wal_store.iter().cloned().chain([(settings.store.clone(), settings.open_options())]) {
        broker.node().spawn_until_stopped(lifecycle::watch(Arc::clone(broker.node()), location, options));
    }
    kafka.prepare(&broker).await?;
    settings.log(put_budget);
    Ok((broker, wal_store.map(|(location, _)| location)))
}
