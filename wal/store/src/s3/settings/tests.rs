//! Where each form of the settings leads. No request is sent. `tests/e2e/test_aws_settings.py` tries real ones.

use std::collections::BTreeMap;

use aws_credential_types::provider::ProvideCredentials;

use super::Settings;
use crate::s3::Bucket;
use crate::s3::http::Http;

const AMAZON: &str = "https://logs.s3.us-east-1.amazonaws.com";
const LAB: &str = "http://lab:9000/logs";

/// `variables` are `NAME=value`, with commas between them.
fn settings(variables: &str, [config, credentials]: [&[u8]; 2], alone: Option<&str>) -> Result<Settings, String> {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    std::fs::write(home.path().join(".aws/config"), config).unwrap();
    std::fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
    let usual = [("HOME", home.path().to_str().unwrap()), ("AWS_EC2_METADATA_DISABLED", "true")];
    let given = variables.split(',').filter_map(|pair| pair.split_once('='));
    let variables: BTreeMap<_, _> = given.chain(usual).map(|(name, value)| (name.into(), value.into())).collect();
    Settings::of(variables, alone)
}

/// The bucket's address, or the refusal.
async fn outcome(settings: Result<Settings, String>, bucket: &str) -> String {
    match settings {
        Ok(settings) => Bucket::by(&settings, bucket).await.map_or_else(|error| error.to_string(), |found| found.url),
        Err(error) => error,
    }
}

async fn url(variables: &str, config: &str) -> String {
    outcome(settings(variables, [config.as_bytes(), b""], None), "logs").await
}

async fn key_id(settings: Result<Settings, String>) -> Option<String> {
    let shared = settings.unwrap().loader().unwrap().http_client(Http::new(None).unwrap()).load().await;
    Some(shared.credentials_provider()?.provide_credentials().await.ok()?.access_key_id().to_owned())
}

#[tokio::test]
async fn endpoints_take_precedence_as_in_the_aws_cli() {
    let profile = "[default]\nendpoint_url = http://d\n";
    let both = &format!(
        "{profile}services = own\n[services own]\nsts =\n endpoint_url = http://e\ns3 =\n endpoint_url = http://c"
    );
    let ignoring = &format!("{profile}ignore_configured_endpoint_urls = True");
    for (variables, config, expected) in [
        ("AWS_ENDPOINT_URL_S3=http://a,AWS_ENDPOINT_URL=http://b", both.as_str(), "http://a/logs"),
        ("AWS_ENDPOINT_URL_S3=,AWS_ENDPOINT_URL=http://b", both, "http://b/logs"),
        ("AWS_ENDPOINT_URL=", both, "http://c/logs"),
        ("AWS_ENDPOINT_URL_STS=http://a", profile, "http://d/logs"),
        ("AWS_ENDPOINT_URL=", "", AMAZON),
        ("AWS_ENDPOINT_URL_S3=http://a,AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=TRUE", both, AMAZON),
        ("AWS_ENDPOINT_URL=http://b", ignoring, AMAZON),
        ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false", ignoring, "http://d/logs"),
    ] {
        assert_eq!(url(variables, config).await, expected, "{variables}\n{config}");
    }
}

#[tokio::test]
async fn an_endpoint_may_be_spelled_in_any_way() {
    for (endpoint, expected) in [
        ("http://lab:9000/", LAB),
        ("HTTP://LAB:9000//", LAB),
        (" http://lab:9000\r", LAB),
        ("Https://lab:443/Base/s3/", "https://lab/Base/s3/logs"),
        ("http://[::1]:9000", "http://[::1]:9000/logs"),
        ("http://my_minio:9000", "http://my_minio:9000/logs"),
        ("https://s3.eu-west-1.amazonaws.com", "https://logs.s3.eu-west-1.amazonaws.com"),
        ("http://s3-minio-1.eu-west-1.elb.amazonaws.com", "http://s3-minio-1.eu-west-1.elb.amazonaws.com/logs"),
        ("http://ec2-1-2-3-4.compute-1.amazonaws.com", "http://ec2-1-2-3-4.compute-1.amazonaws.com/logs"),
    ] {
        assert_eq!(url(&format!("AWS_ENDPOINT_URL={endpoint}"), "").await, expected);
    }
    for endpoint in ["lab:9000", "127.0.0.1", "\"http://lab\"", "s3://lab", "http://me:secret@lab", "http://lab?x"] {
        let refusal = url(&format!("AWS_ENDPOINT_URL_S3={endpoint}"), "").await;
        assert!(
            refusal.starts_with("AWS_ENDPOINT_URL_S3 is not an endpoint") && !refusal.contains("secret"),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn regions_and_styles_shape_the_address() {
    let lab = "AWS_ENDPOINT_URL=http://lab:9000";
    let variants = "use_fips_endpoint = true\nuse_dualstack_endpoint = true";
    for (variables, profile, expected) in [
        (
            "AWS_REGION=eu-west-1,AWS_DEFAULT_REGION=eu-west-2",
            "region = eu-west-3",
            "https://logs.s3.eu-west-1.amazonaws.com",
        ),
        ("AWS_REGION=,AWS_DEFAULT_REGION=eu-west-2", "region = eu-west-3", "https://logs.s3.eu-west-2.amazonaws.com"),
        ("", "region = cn-north-1", "https://logs.s3.cn-north-1.amazonaws.com.cn"),
        ("AWS_REGION=aws-global", "", AMAZON),
        ("AWS_REGION=fips-us-gov-west-1", "", "https://logs.s3-fips.us-gov-west-1.amazonaws.com"),
        ("AWS_USE_FIPS_ENDPOINT=True", "", "https://logs.s3-fips.us-east-1.amazonaws.com"),
        ("AWS_USE_FIPS_ENDPOINT=false", variants, "https://logs.s3.dualstack.us-east-1.amazonaws.com"),
        ("", variants, "https://logs.s3-fips.dualstack.us-east-1.amazonaws.com"),
        ("", "s3 =\n  use_dualstack_endpoint = true", "https://logs.s3.dualstack.us-east-1.amazonaws.com"),
        ("", "s3 =\n  use_accelerate_endpoint = true", "https://logs.s3-accelerate.amazonaws.com"),
        ("", "s3 =\n  addressing_style = path", "https://s3.us-east-1.amazonaws.com/logs"),
        (lab, variants, LAB),
        (lab, "s3 =\n  use_accelerate_endpoint = true\n  addressing_style = auto", LAB),
        (lab, "s3 =\n  addressing_style = virtual", "http://logs.lab:9000"),
        ("AWS_ENDPOINT_URL=http://127.0.0.1", "s3 =\n  addressing_style = virtual", "http://127.0.0.1/logs"),
    ] {
        assert_eq!(url(variables, &format!("[default]\n{profile}")).await, expected, "{variables}\n{profile}");
    }
    let express = outcome(settings("", [b"[default]\ns3 =\n addressing_style = path", b""], None), "a--use1-az4--x-s3");
    assert_eq!(express.await, "https://a--use1-az4--x-s3.s3express-use1-az4.us-east-1.amazonaws.com");
}

#[tokio::test]
async fn a_profile_is_found_however_its_file_was_saved() {
    let plain = "[profile lab]\nendpoint_url = http://lab:9000\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(outcome(settings("AWS_PROFILE=lab", [&utf16, b""], None), "logs").await, LAB);
    let in_credentials = b"[lab]\nendpoint_url = http://lab:9000";
    let overruled = b"[profile lab]\nendpoint_url = http://old";
    assert_eq!(outcome(settings("AWS_PROFILE=lab", [overruled, in_credentials], None), "logs").await, LAB);
    for (variables, config) in [
        ("AWS_DEFAULT_PROFILE=lab", plain),
        ("AWS_PROFILE=,AWS_DEFAULT_PROFILE=lab", plain),
        ("AWS_PROFILE=lab,AWS_DEFAULT_PROFILE=other", plain),
        ("AWS_PROFILE=lab,AWS_CONFIG_FILE=~/.aws/config", plain),
        ("AWS_PROFILE=lab,AWS_CONFIG_FILE=${HOME}/.aws/config", plain),
        ("AWS_PROFILE=my lab", "[profile 'my lab']\nendpoint_url = http://lab:9000"),
        ("", "\u{feff}[default]\r\nendpoint_url=http://lab:9000\r\n"),
        ("", "[profile default]\rEndpoint_URL : http://lab:9000\r"),
        ("", "  [default] ; ours\n    # the lab\n    region = x\n\n    endpoint_url\t=\u{a0}http://lab:9000 # MinIO"),
        ("", "[DEFAULT]\nendpoint_url = http://lab:9000\n[default]"),
        ("", "[default]\ns3 =\n  addressing_style = path\nendpoint_url = http://lab:9000\n[plugins]\n[preview]\nx = y"),
    ] {
        assert_eq!(url(variables, config).await, LAB, "{variables}\n{config}");
    }
}

#[tokio::test]
async fn a_slip_is_refused_and_never_leads_to_amazon() {
    for (variables, config, expected) in [
        ("AWS_PROFILE=lab", "", "\"lab\" does not exist; add [profile lab] to"),
        ("AWS_PROFILE=lab", "[lab]\nendpoint_url = http://lab", "\"lab\" does not exist"),
        ("", "[default]\nendpoint_url = http://lab\nsecret", "line 3 of"),
        ("", "endpoint_url = http://lab", "line 1 of"),
        ("", "[default]\nservices = lab", "names [services lab], which"),
        ("", "[default]\nsource_profile = lab", "names [profile lab], which"),
        (
            "",
            "[default]\nservices = lab\n[services lab]\ns3 =\nendpoint_url = http://lab",
            "endpoint_url of the services",
        ),
        ("", "[default]\ns3 =\n  endpoint_url = http://lab", "s3.endpoint_url in the AWS profile \"default\" names"),
        ("", "[default]\noutput = json\n  endpoint_url = http://lab", "an indented line"),
        ("", "[Default]\nendpoint_url = http://lab", "under the header \"Default\""),
        ("AWS_S3_ENDPOINT=http://lab", "", "AWS_S3_ENDPOINT names an endpoint"),
        ("", "[default]\ns3 =\n  addressing_style = Path", "write path, virtual or auto"),
        ("", "[default]\nregion = \"eu-west-1\"", "is not a region; correct region in the AWS profile"),
        ("", "[default]\nca_bundle = ~/absent", "ca_bundle in the AWS profile \"default\": cannot read"),
    ] {
        let refusal = url(variables, config).await;
        assert!(refusal.contains(expected) && !refusal.contains("secret"), "{config}\n{refusal}");
    }
    assert_eq!(url("AWS_S3_ENDPOINT=http://lab,AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true", "").await, AMAZON);
}

#[tokio::test]
async fn a_profile_that_stands_alone_heeds_no_variable_of_the_other_store() {
    let variables = "AWS_ENDPOINT_URL_S3=http://source,AWS_REGION=eu-west-1,AWS_USE_FIPS_ENDPOINT=true,AWS_PROFILE=gone,\
                     AWS_ACCESS_KEY_ID=source,AWS_SECRET_ACCESS_KEY=s";
    let config = b"[profile a]\n[profile b]\nservices = b\n[services b]\ns3 =\n endpoint_url = http://lab:9000";
    let alone =
        |name| settings(variables, [config, b"[b]\naws_access_key_id = own\naws_secret_access_key = s"], Some(name));
    assert_eq!(outcome(alone("a"), "logs").await, AMAZON);
    assert_eq!(outcome(alone("b"), "logs").await, LAB);
    assert_eq!(key_id(alone("a")).await, None);
    assert_eq!(key_id(alone("b")).await.unwrap(), "own");
}

#[tokio::test]
async fn keys_in_the_credentials_file_come_before_a_process_or_a_login() {
    let config = b"[profile 'my lab']\ncredential_process = false\nlogin_session = nobody";
    let credentials = b"[my lab]\n  AWS_ACCESS_KEY_ID: file\n  aws_secret_access_key = s";
    assert_eq!(key_id(settings("AWS_DEFAULT_PROFILE=my lab", [config, credentials], None)).await.unwrap(), "file");
}
