use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{CommandFactory, Parser};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::logging::OneLine;
use crate::{Cli, http};

/// The calls of `sakia` among a help's examples, without the variables and the other programs around them.
fn examples(help: &str) -> Vec<Vec<String>> {
    let lines = help.lines().skip_while(|line| !matches!(*line, "Example:" | "Examples:")).skip(1);
    let mut calls = Vec::new();
    for line in lines.take_while(|line| !line.is_empty()) {
        for call in shlex::split(line).unwrap().split(|word| matches!(word.as_str(), "|" | "&" | ">")) {
            calls.extend(call.iter().position(|word| word == "sakia").map(|start| call[start..].to_vec()));
        }
    }
    calls
}

#[test]
fn every_help_has_an_example_of_its_command_and_every_example_parses() {
    Cli::command().debug_assert();
    let mut commands = vec![(Vec::new(), Cli::command())];
    while let Some((mut path, mut command)) = commands.pop() {
        path.push(command.get_name().to_owned());
        commands.extend(command.get_subcommands().map(|inner| (path.clone(), inner.clone())));
        let examples = examples(&command.render_long_help().to_string());
        assert!(examples.iter().any(|call| call.starts_with(&path)), "{path:?} has no example");
        for call in examples {
            Cli::try_parse_from(&call).unwrap_or_else(|error| panic!("{call:?}: {error}"));
        }
    }
}

#[test]
fn a_log_event_stays_one_line_of_plain_text() {
    let mut log = OneLine(Vec::new());
    log.write_all("client=a\nERROR forged\u{1b}[2J\u{9b}\u{202e}é\n".as_bytes()).unwrap();
    assert_eq!(String::from_utf8(log.0).unwrap(), "client=a\\nERROR forged\\u001b[2J\\u009b\\u202eé\n");
}

#[tokio::test]
async fn http_reports_health_readiness_and_metrics() {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    let ready = Arc::new(AtomicBool::new(false));
    let seen = ready.clone();
    let readiness = move || if seen.load(Ordering::Relaxed) { Ok(()) } else { Err("replaying".to_owned()) };
    http::start(socket, http::record_metrics().unwrap(), axum::Router::new(), None, readiness);
    let get = async |path: &str| {
        let mut socket = TcpStream::connect(address).await.unwrap();
        let mut reply = String::new();
        socket.write_all(format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n").as_bytes()).await.unwrap();
        socket.read_to_string(&mut reply).await.unwrap();
        reply
    };

    let unready = get("/readyz").await;
    assert!(unready.starts_with("HTTP/1.1 503") && unready.contains("replaying"), "{unready}");
    for _ in 0..300 {
        assert!(get("/healthz").await.starts_with("HTTP/1.1 200"));
    }
    ready.store(true, Ordering::Relaxed);
    assert!(get("/readyz").await.starts_with("HTTP/1.1 200"));
    metrics::histogram!("test_seconds").record(0.2);
    assert!(get("/metrics").await.contains("test_seconds_bucket{le=\"0.25\"} 1"));
}
