"""A certificate authority and a token issuer of the test's own. `openssl` does the mathematics."""

import base64
import json
import ssl
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from harness.net import HOST

_CURVE = ("-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256")


def _openssl(*arguments: str | Path, stdin: bytes = b"") -> bytes:
    done = subprocess.run(["openssl", *arguments], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@dataclass(frozen=True)
class Certificate:
    cert: Path
    key: Path

    @property
    def der(self) -> bytes:
        return ssl.PEM_cert_to_DER_cert(self.cert.read_text())


class Authority:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._own = self._make(f"/CN=authority {uuid.uuid4()}", "-addext", "keyUsage=keyCertSign")
        self.cert = self._own.cert

    def issue(self, subject: str = "/CN=broker") -> Certificate:
        """For a client, or for a server on loopback."""
        extensions = ("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{HOST},DNS:localhost")
        return self._make(subject, "-CA", self._own.cert, "-CAkey", self._own.key, *extensions)

    def context(self, shown: Certificate | None = None) -> ssl.SSLContext:
        """For a client that trusts only this authority."""
        context = ssl.create_default_context(cafile=self.cert)
        if shown:
            context.load_cert_chain(shown.cert, shown.key)
        return context

    def _make(self, subject: str, *more: str | Path) -> Certificate:
        name = self._directory / uuid.uuid4().hex
        made = Certificate(name.with_suffix(".pem"), name.with_suffix(".key"))
        _openssl("genpkey", *_CURVE, "-out", made.key)
        _openssl("req", "-x509", "-days", "2", "-utf8", "-subj", subject, "-key", made.key, "-out", made.cert, *more)
        return made


def base64url(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


class SigningKey:
    """`algorithm` is RS256, ES256 or EdDSA."""

    def __init__(self, directory: Path, algorithm: str = "ES256") -> None:
        self.id, self.algorithm = uuid.uuid4().hex, algorithm
        self._path = directory / self.id
        kind = {"RS256": ("-algorithm", "RSA"), "ES256": _CURVE, "EdDSA": ("-algorithm", "ED25519")}[algorithm]
        _openssl("genpkey", *kind, "-out", self._path)
        # The numbers are at the end of the public key's DER, and of fixed lengths.
        der = _openssl("pkey", "-in", self._path, "-pubout", "-outform", "DER")
        self.jwk = {"kid": self.id, "use": "sig"} | {
            "RS256": {"kty": "RSA", "n": base64url(der[-261:-5]), "e": base64url(der[-3:])},
            "ES256": {"kty": "EC", "crv": "P-256", "x": base64url(der[-64:-32]), "y": base64url(der[-32:])},
            "EdDSA": {"kty": "OKP", "crv": "Ed25519", "x": base64url(der[-32:])},
        }[algorithm]

    def sign(self, message: bytes) -> bytes:
        if self.algorithm == "EdDSA":
            (path := self._path.with_suffix(f".{uuid.uuid4().hex}")).write_bytes(message)
            return _openssl("pkeyutl", "-sign", "-rawin", "-inkey", self._path, "-in", path)
        signature = _openssl("dgst", "-sha256", "-sign", self._path, stdin=message)
        if self.algorithm == "RS256":
            return signature
        first, second = signature[4 : 4 + signature[3]], signature[6 + signature[3] :]
        return b"".join(int.from_bytes(number).to_bytes(32) for number in (first, second))


class Issuer:
    """Serves the public halves of `keys` as a JWKS on loopback, and signs tokens."""

    NAME, AUDIENCE = "https://issuer.invalid", "kafka"

    def __init__(self, key: SigningKey, certificate: Certificate | None = None) -> None:
        self.keys = [key]
        self.status = 200
        self.fetches = 0
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                issuer.fetches += 1
                # Real issuers list keys that are of no use here too.
                keys = [{"kty": "oct", "k": "AA"}, *(each.jwk for each in issuer.keys)]
                body = json.dumps({"keys": keys}).encode()
                self.send_response(issuer.status)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                pass

        self._server = HTTPServer((HOST, 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.cert, certificate.key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        url = f"{'https' if certificate else 'http'}://{HOST}:{self._server.server_port}/keys"
        self.settings = {"oauth_jwks_url": url, "oauth_issuer": self.NAME, "oauth_audience": self.AUDIENCE}
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def token(self, user: str, key: SigningKey | None = None, /, **claims: Any) -> str:
        key = key or self.keys[0]
        usual = {"iss": self.NAME, "aud": ["other", self.AUDIENCE], "sub": user, "exp": int(time.time()) + 3600}
        parts = ({"alg": key.algorithm, "kid": key.id}, usual | claims)
        signed = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{base64url(key.sign(signed.encode()))}"

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
