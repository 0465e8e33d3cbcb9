"""The `tls` and `signature` keys: whom a request trusts, and how it proves who sent it.

Their files are read when a trial runs, so a suite can be collected where they are missing.
"""

import base64
import importlib.util
import os
import re
import ssl
import tempfile
import time
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import model_validator

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.errors import ModelDownError
from pytest_stageflow.core.options import Options
from pytest_stageflow.suite.fields import TEXT_SCHEMA, beside, reader
from pytest_stageflow.targets.variables import expanded

SIGNATURE = re.compile(r"\{\{\s*signature\s*\}\}")
TIMESTAMP = re.compile(r"\{\{\s*signature_timestamp\s*\}\}")

_LaterFile = Annotated[Path, reader(beside), TEXT_SCHEMA]


def _password(variable: str | None) -> bytes | None:
    return expanded(f"${{{variable}}}").encode() if variable else None


def _unusable(files: list[Path | None], error: Exception) -> ModelDownError:
    names = " and ".join(str(file) for file in files if file)
    reason = getattr(error, "strerror", None) or error
    return ModelDownError(f"{names} cannot be used: {reason}\n  fix: check path and password_env")


def _is_pkcs12(file: Path) -> bool:
    return file.suffix.lower() in (".pfx", ".p12")


def _require_cryptography() -> None:
    if importlib.util.find_spec("cryptography") is None:
        fix = 'pip install "pytest-stageflow[signing]"'
        raise ModelDownError(f"signatures and .pfx files need cryptography\n  fix: {fix}")


def _load_pkcs12(context: ssl.SSLContext, file: Path, password: bytes | None) -> None:
    """`ssl` reads only PEM files, so it gets a copy, locked with a password that is never saved."""
    _require_cryptography()
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.serialization import pkcs12

    key, own, chain = pkcs12.load_key_and_certificates(file.read_bytes(), password)
    if key is None or own is None:
        raise ValueError("it lacks a key or its certificate")
    pem, lock = serialization.Encoding.PEM, os.urandom(32).hex().encode()
    locked = serialization.BestAvailableEncryption(lock)
    parts = [key.private_bytes(pem, serialization.PrivateFormat.PKCS8, locked)]
    parts += [certificate.public_bytes(pem) for certificate in (own, *chain)]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "client.pem")
        copy.write_bytes(b"".join(parts))
        context.load_cert_chain(copy, password=lock)


class Tls(Options):
    """The `tls` key. Its context is made once, and serves all trials of the target."""

    ca: _LaterFile | None = None
    cert: _LaterFile | None = None
    key: _LaterFile | None = None
    password_env: str | None = None
    verify: bool = True

    @model_validator(mode="after")
    def _has_effect(self) -> "Tls":
        if (self.key or self.password_env) and not self.cert:
            raise ValueError('"key" and "password_env" need "cert"')
        if self.ca and not self.verify:
            raise ValueError('"ca" has no effect if "verify" is false')
        return self

    @cached_property
    def context(self) -> ssl.SSLContext:
        import httpx  # slow to import

        try:
            if self.ca:
                context = ssl.create_default_context(cafile=self.ca)
            else:
                context = httpx.create_ssl_context(verify=self.verify)
        except OSError as error:
            raise _unusable([self.ca], error) from None
        if self.cert:
            password = _password(self.password_env)
            try:
                if _is_pkcs12(self.cert):
                    _load_pkcs12(context, self.cert, password)
                else:
                    # With no password at all, OpenSSL would ask for one on the terminal.
                    context.load_cert_chain(self.cert, self.key, password or b"")
            except (OSError, ValueError) as error:
                raise _unusable([self.cert, self.key], error) from None
        return context


class Signature(Options):
    """The `signature` key: a text with the time in it, signed anew for each request."""

    key: _LaterFile
    password_env: str | None = None
    text: str = "{{ signature_timestamp }}"
    hash: Literal["sha256", "sha384", "sha512"] = "sha256"

    @model_validator(mode="after")
    def _has_no_other_template(self) -> "Signature":
        if "{{" in TIMESTAMP.sub("", self.text):
            raise ValueError("its text can hold no template but {{ signature_timestamp }}")
        return self

    @cached_property
    def _private_key(self) -> Any:
        _require_cryptography()
        from cryptography.hazmat.primitives.serialization import load_pem_private_key, pkcs12

        password = _password(self.password_env)
        try:
            if _is_pkcs12(self.key):
                return pkcs12.load_key_and_certificates(self.key.read_bytes(), password)[0]
            return load_pem_private_key(self.key.read_bytes(), password)
        except (OSError, ValueError, TypeError) as error:
            raise _unusable([self.key], error) from None

    def _sign(self, data: bytes) -> bytes:
        key = self._private_key
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

        algorithm = getattr(hashes, self.hash.upper())()
        if isinstance(key, rsa.RSAPrivateKey):
            return key.sign(data, padding.PKCS1v15(), algorithm)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key.sign(data, ec.ECDSA(algorithm))
        raise _unusable([self.key], ValueError("it holds no RSA or EC key"))

    def signed(self, headers: dict[str, str], secrets: Secrets) -> dict[str, str]:
        """The headers with the signature, in Base64, and its time, in milliseconds."""
        now = str(time.time_ns() // 1_000_000)
        signature = base64.b64encode(self._sign(TIMESTAMP.sub(now, self.text).encode())).decode()
        secrets.learn("signature", signature)
        return {
            name: SIGNATURE.sub(signature, TIMESTAMP.sub(now, value))
            for name, value in headers.items()
        }
