"""Endpoints, profiles and sources of credentials, as the AWS CLI takes them.

`sakia init` uses both of the store's clients: one probes the bucket, and the other creates and inspects it. Forms that
lead to Amazon's own hosts are in the store's unit tests.
"""

import hashlib
import json
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.net import HOST, Port
from harness.stores import ACCESS_KEY, REGION, SECRET_KEY, Bucket

KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
ROLE = "role_arn = arn:aws:iam::123456789012:role/logs\n"
PAST, FUTURE = "2001-01-01T00:00:00Z", "2101-01-01T00:00:00Z"


class Home:
    """A home folder, and an environment in which only that folder says anything."""

    def __init__(self, sakia, path, dead_end):
        self._sakia, self.path = sakia, path
        unset = [
            "ACCESS_KEY_ID",
            "SECRET_ACCESS_KEY",
            "REGION",
            "ENDPOINT_URL",
            "CONFIG_FILE",
            "SHARED_CREDENTIALS_FILE",
        ]
        self.environment = {f"AWS_{name}": "" for name in unset}
        # A fault that led to one of Amazon's hosts would end here.
        self.environment |= {"HOME": str(path), "HTTPS_PROXY": f"http://{dead_end}"}

    def write(self, name, text, encoding="utf-8"):
        (file := self.path / ".aws" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(encoding))
        return file

    def run(self, *arguments, **variables):
        return self._sakia.run(*arguments, environment=self.environment | variables)

    def assert_reaches(self, minio, **variables):
        bucket = Bucket.missing(minio)
        outcome = self.run("init", "--store", bucket.url, **variables)
        assert outcome.code == 0, outcome.text
        assert all(it in outcome.text for it in ("(created)", "conditional writes: ok", "versioning: ok")), outcome.text
        bucket.s3.head_bucket(Bucket=bucket.name)


@pytest.fixture
def home(sakia, tmp_path, cleanup):
    return Home(sakia, tmp_path / "home", cleanup.enter_context(closing(Port())))


@pytest.fixture
def mock(cleanup):
    """A server that answers each path in its `answers` with JSON and refuses the others. It keeps all `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.requests.append((self.command, self.path, self.headers, body))
            answer = server.answers.get(self.path.split("?")[0])
            reply = json.dumps(answer).encode() if answer else b""
            self.send_response(200 if answer else 403)
            self.send_header("content-length", str(len(reply)))
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

        def log_message(self, *_):
            pass

    server = cleanup.enter_context(ThreadingHTTPServer((HOST, 0), Handler))
    server.answers, server.requests, server.url = {}, [], f"http://{HOST}:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    cleanup.callback(server.shutdown)
    return server


@pytest.fixture
def temporary(minio):
    """Credentials of MinIO's that have a session token, as Amazon's sign-in services hand them out."""
    import boto3

    keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
    sts = boto3.client("sts", endpoint_url=f"http://{minio}", region_name=REGION, **keys)
    given = sts.assume_role(RoleArn="arn:aws:iam::123456789012:role/logs", RoleSessionName="test")["Credentials"]
    return {name[0].lower() + name[1:]: given[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")}


def test_the_endpoint_may_be_in_a_variable_a_profile_or_a_services_section(home, minio, mock):
    home.write("credentials", f"[default]\n{KEYS}[my lab]\n{KEYS}")
    home.assert_reaches(minio, AWS_ENDPOINT_URL=f"HTTP://{minio}/", AWS_USE_FIPS_ENDPOINT="true")
    home.assert_reaches(minio, AWS_ENDPOINT_URL_S3=f"http://{minio}", AWS_ENDPOINT_URL=mock.url)

    services = f"services = lab\r\n[services lab]\r\ns3 =\r\n  endpoint_url = http://{minio}\r\n"
    config = (
        f'[default]\r\n  endpoint_url: http://{minio}\r\n[profile "my lab"]\r\nendpoint_url={mock.url}\r\n{services}'
    )
    for encoding in ("utf-8-sig", "utf-16"):
        home.write("config", config, encoding)
        home.assert_reaches(minio, AWS_USE_DUALSTACK_ENDPOINT="true")
        home.assert_reaches(minio, AWS_DEFAULT_PROFILE="my lab")
    assert not mock.requests


@pytest.mark.parametrize(("style", "expected"), [("path", "{}/base/logs"), ("virtual", "logs.{}/base")])
def test_both_clients_keep_an_endpoints_path_and_heed_the_addressing_style(home, mock, style, expected):
    host = f"localhost:{mock.server_port}"
    home.write("config", f"[default]\n{KEYS}region = lab-1\ns3 =\n  addressing_style = {style}\n")
    # The mock is also the proxy, so no name has to resolve and each request shows its whole address.
    home.run("init", "--store", "s3://logs", AWS_ENDPOINT_URL=f"http://{host}/base/", HTTP_PROXY=mock.url)
    assert {"HEAD", "PUT"} <= {method for method, *_ in mock.requests}
    for _, url, headers, _ in mock.requests:
        assert url.startswith(f"http://{expected.format(host)}") and "//" not in url.removeprefix("http://")
        assert "/lab-1/s3/" in headers["authorization"]


def test_a_profile_that_is_missing_or_unreadable_stops_a_broker(home, new_broker, bucket):
    broker = new_broker(bucket)
    file = home.write("config", f"[lab]\n{KEYS}")
    broker.environment |= {"HOME": str(home.path), "AWS_CONFIG_FILE": "~/.aws/config", "AWS_PROFILE": "lab"}
    assert f"add [profile lab] to {file}" in broker.refused_start().stderr
    home.write("config", f"[profile lab]\n{SECRET_KEY}\n")
    refusal = broker.refused_start().stderr
    assert f"line 2 of {file}" in refusal and SECRET_KEY not in refusal
    assert not bucket.keys()


def test_credentials_come_from_a_process_and_through_a_role(home, minio):
    printed = home.write(
        "printed", json.dumps({"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY})
    )
    endpoint = f"endpoint_url = http://{minio}\n"
    base = f"[profile 'the base']\n{endpoint}credential_process = cat\n  '{printed}'\n"
    home.write("config", f"{base}[profile role]\n{endpoint}{ROLE}source_profile = the base\n")
    home.assert_reaches(minio, AWS_PROFILE="the base")
    home.assert_reaches(minio, AWS_PROFILE="role")


def test_a_targets_profile_assumes_its_role_at_its_own_endpoint(home, minio, mock, broker, client, directory):
    client.create_topic("t")
    broker.stop()
    services = (
        f"services = own\n[services own]\ns3 =\n endpoint_url = http://{minio}\nsts =\n endpoint_url = http://{minio}"
    )
    home.write("config", f"[profile other]\n{ROLE}credential_source = Environment\n{services}")
    target = Bucket.create(minio)
    source = {"AWS_ENDPOINT_URL": mock.url, "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    outcome = home.run("restore", "--store", directory.url, "--into", target.url, "--into-profile", "other", **source)
    assert outcome.code == 0, outcome.text
    assert target.keys() and not mock.requests


def test_credentials_that_cannot_go_into_a_header_are_refused(home, minio):
    store = Bucket.create(minio).url
    keys = {"AWS_ENDPOINT_URL": f"http://{minio}", "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"):
        outcome = home.run("init", "--store", store, **(keys | {name: f"\u201c{ACCESS_KEY}\u201d"}))
        assert (outcome.code, "typographic quote" in outcome.text) == (1, True), outcome.text


def test_credentials_come_from_single_sign_on(home, minio, mock, temporary):
    session = "sso_start_url = https://portal.invalid/start\nsso_region = eu-west-1\n"
    profile = f"sso_session = work\nsso_account_id = 123456789012\nsso_role_name = logs\n{session}"
    home.write("config", f"[default]\nendpoint_url = http://{minio}\n{profile}[sso-session work]\n{session}")
    token = {"accessToken": "the-token", "expiresAt": FUTURE}
    home.write(f"sso/cache/{hashlib.sha1(b'work').hexdigest()}.json", json.dumps(token))
    mock.answers["/federation/credentials"] = {"roleCredentials": temporary | {"expiration": 4_133_980_800_000}}
    home.assert_reaches(minio, AWS_ENDPOINT_URL_SSO=mock.url)
    assert {headers["x-amz-sso_bearer_token"] for _, _, headers, _ in mock.requests} == {"the-token"}


def test_credentials_come_from_aws_login_and_are_renewed(home, minio, mock, temporary, need):
    need("openssl")
    session = "arn:aws:iam::123456789012:user/alice"
    services = f"services = own\n[services own]\nsignin =\n  endpoint_url = {mock.url}\n"
    home.write("config", f"[default]\nendpoint_url = http://{minio}\nlogin_session = {session}\n{services}")
    outcome = home.run("init", "--store", Bucket.missing(minio).url)
    assert outcome.code == 1 and "aws login" in outcome.text, outcome.text

    key = subprocess.check_output(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout"], text=True)
    expired = dict.fromkeys(temporary, "expired") | {"accountId": "123456789012", "expiresAt": PAST}
    token = {
        "accessToken": expired,
        "tokenType": "aws_sigv4",
        "refreshToken": "first",
        "clientId": "cli",
        "dpopKey": key,
    }
    cache = home.write(f"login/cache/{hashlib.sha256(session.encode()).hexdigest()}.json", json.dumps(token))
    renewed = {"accessToken": temporary, "tokenType": "aws_sigv4", "expiresIn": 900, "refreshToken": "second"}
    mock.answers["/v1/token"] = renewed
    home.assert_reaches(minio)
    _, _, headers, body = mock.requests[0]
    assert json.loads(body)["refreshToken"] == "first" and headers["dpop"]
    assert json.loads(cache.read_text())["refreshToken"] == "second"
