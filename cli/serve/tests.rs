use clap::Parser;
use sakia_auth::{Auth, Mechanism, SecurityConfig};

use super::plan::{Plan, plan};
use super::ports::exposure;
use crate::bind::bind;
use crate::settings::Settings;

fn plans(flags: &str) -> Result<Vec<Plan>, String> {
    #[derive(Parser)]
    struct Serve {
        #[command(flatten)]
        settings: Settings,
    }
    let serve =
        Serve::try_parse_from(["serve"].into_iter().chain(flags.split(' '))).map_err(|error| error.to_string())?;
    plan(&serve.settings).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_named_listener_inherits_all_that_it_does_not_say() {
    let flags = "--auth=sasl --tls-cert=c --tls-key=k --tls-client-ca=ca \
                 --listeners=A://a:1,b://b:2?auth=mtls&tls-cert=own,\nc://c:3?tls=off&auth=none,";
    let planned = plans(flags).unwrap();
    let summary = planned.iter().map(|plan| {
        let files = plan.tls.as_ref().map(|files| (files.cert.to_str().unwrap(), files.client_ca.is_some()));
        (plan.name.as_str(), plan.auth, files)
    });
    let expected = [
        ("", Auth::Sasl, Some(("c", false))),
        ("a", Auth::Sasl, Some(("c", false))),
        ("b", Auth::MutualTls, Some(("own", true))),
        ("c", Auth::None, None),
    ];
    assert_eq!(summary.collect::<Vec<_>>(), expected);
}

#[test]
fn a_setting_that_would_protect_nothing_is_refused() {
    for (flags, expected) in [
        ("--superuser=admin", "add --auth sasl"),
        ("--tls-cert=c", "both --tls-cert and --tls-key"),
        ("--tls", "both --tls-cert and --tls-key"),
        ("--auth=mtls --tls-cert=c --tls-key=k", "needs --tls-client-ca"),
        ("--auth=mtls --tls-client-ca=ca --tls=false", "turned off"),
        ("--tls-cert=c --tls-key=k --tls-client-ca=ca", "add --auth mtls"),
        ("--auth=sasl --oauth-jwks-url=https://keys", "--oauth-audience"),
        ("--auth=sasl --sasl-mechanisms=oauthbearer", "--oauth-jwks-url"),
        ("--reauth-interval=1h", "no listener uses it"),
        ("--listeners=SASL_SSL://a:1", "says TLS"),
        ("--listeners=SASL_PLAINTEXT://a:1", "says SASL"),
        ("--listeners=a://0.0.0.0:1", "?advertise="),
        ("--listeners=a://a:1,A://b:1", "two listeners"),
        ("--listeners=a://a:1?aut=sasl", "the options are"),
        ("--listeners=a://a:1?auth=sasl&auth=none", "twice"),
        ("--listeners=a:1", "NAME://HOST:PORT"),
    ] {
        let error = plans(flags).unwrap_err();
        assert!(error.contains(expected), "{flags}: {error}");
    }
}

#[test]
fn only_a_port_beyond_loopback_that_lacks_a_login_or_leaks_one_is_warned_of() {
    let config = SecurityConfig { mechanisms: vec![Mechanism::Plain], ..SecurityConfig::default() };
    let warning = |address: &str, auth, encrypted| exposure(address.parse().unwrap(), auth, encrypted, &config);
    for local in ["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
        assert_eq!(warning(local, Auth::None, false), None);
    }
    for exposed in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
        assert!(warning(exposed, Auth::None, true).unwrap().contains("no authentication"));
        assert!(warning(exposed, Auth::Sasl, false).unwrap().contains("no TLS"));
        assert_eq!(warning(exposed, Auth::Sasl, true).or(warning(exposed, Auth::MutualTls, true)), None);
    }
}

#[tokio::test]
async fn port_zero_is_advertised_as_the_bound_port_and_a_taken_port_names_its_flag() {
    let first = bind("--listen", &"127.0.0.1:0".parse().unwrap(), None).await.unwrap();
    assert_eq!(first.advertised.to_string(), first.bound.to_string());
    let error = bind("--peer-listen", &first.advertised, None).await.err().unwrap();
    assert!(error.to_string().contains("--peer-listen"), "{error}");
}
