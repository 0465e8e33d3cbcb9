"""The HTTP provider, and llama.cpp's, as an `http` target."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from pytest_stageflow.calls.secrets import is_credential
from pytest_stageflow.core.data import each_value, plain
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.promptfoo.importer.config import VARIABLE, Config
from pytest_stageflow.promptfoo.importer.models import refuse_credentials, snake_case
from pytest_stageflow.readers.files import is_file

_KNOWN = {"url", "method", "headers", "body", "queryParams", "transformResponse", "responseParser"}
_KNOWN |= {"tls", "signatureAuth"}
_WITHOUT_EFFECT = {"maxRetries", "stateful", "tokenEstimation"}
_PATH = re.compile(r"json\??\.((?:[A-Za-z_]\w*|\??\.(?=\w)|\[\d+\])+);?")
_TIMESTAMP = re.compile(r"\{\{\s*signatureTimestamp\s*\}\}")
_SIGNED = re.compile(r"\{\{\s*signature(_timestamp)?\s*\}\}")
_TLS_FILES = {"caPath": "ca", "certPath": "cert", "keyPath": "key", "pfxPath": "cert"}
_KEY_FILES = ("privateKeyPath", "keyPath", "pfxPath")
# Each request is signed anew, and a signature needs no certificate.
_SIGNING_WITHOUT_EFFECT = ("type", "certPath", "signatureValidityMs", "signatureRefreshBufferMs")
_UNQUOTED = "${}/:,"
_PROMPT = re.compile(r"\{\{\s*prompt\s*\}\}")
_USES_PROMPT = re.compile(r"\{[{%][^}]*\bprompt\b")


def _variable_for(name: str, config: Config, where: Location) -> str:
    """The variable that takes the place of a secret that was written out."""
    variable = re.sub(r"\W+", "_", snake_case(name)).upper()
    config.note(f"the value of {name} is not copied", where, f"export it as {variable}")
    return variable


def with_variables(name: str, value: str, config: Config, where: Location) -> str:
    """`{{env.NAME}}` as `${NAME}`. A key that was written out becomes a variable too."""
    text = VARIABLE.sub(lambda found: f"${{{found[1] or found[2]}}}", value)
    # A template stays: one variable in its place would give all tests the same value.
    if "${" in text or "{{" in text or not text or not is_credential(name):
        return text
    return f"${{{_variable_for(name, config, where)}}}"


def service_target(
    provider: str, settings: dict[str, Any], prompt: Any, config: Config, where: Location
) -> tuple[dict[str, Any], list[str]]:
    """The target, whose body is still in Nunjucks, and the transforms that find its reply."""
    settings = plain(settings)
    _check_settings(settings)
    method = str(settings.get("method") or "GET").upper()
    url, _, query = str(settings.get("url") or provider).partition("?")
    asked = dict(parse_qsl(query, keep_blank_values=True)) | (settings.get("queryParams") or {})
    asked = {key: with_variables(key, str(text), config, where) for key, text in asked.items()}
    varying = {key: text for key, text in asked.items() if "{{" in text}
    fixed = [f"{quote(key)}={quote(asked[key], _UNQUOTED)}" for key in asked if key not in varying]
    if fixed:
        url = f"{url}?{'&'.join(fixed)}"
    target: dict[str, Any] = {"kind": "http", "url": with_variables("", url, config, where)}
    headers = {
        name: with_variables(name, str(value), config, where)
        for name, value in (settings.get("headers") or {}).items()
    }
    if varying and method != "GET":
        raise SuiteError("only a GET can have a template in its query", "move the data to the body")
    if signing := settings.get("signatureAuth"):
        target["signature"] = _signature(signing, config, where)
        headers = {name: _with_timestamp(value) for name, value in headers.items()}
        _check_signed(headers, [settings.get("body"), asked])
    if tls := _tls(settings.get("tls") or {}, target["url"], config, where):
        target["tls"] = tls
    unsigned = {name: _SIGNED.sub("", value) for name, value in headers.items()}
    _check_address(target["url"], unsigned if signing else headers)
    if method != "POST":
        target["method"] = method
    if headers:
        target["headers"] = headers
    body = varying if method == "GET" else _parsed(settings.get("body") or {})
    refuse_credentials(body)
    target["body"] = each_value(body, lambda text: _with_prompt(text, prompt))
    code = settings.get("transformResponse") or settings.get("responseParser")
    path = _PATH.fullmatch(str(code).strip())
    if path and not path[1].endswith("length"):
        return target | {"reply_path": path[1].replace("?", ""), "data_as_text": True}, []
    return target, _transforms(code)


def llama_settings(given: dict[str, Any]) -> dict[str, Any]:
    """The `llama` provider, which asks llama.cpp's server, as an HTTP provider's settings."""
    body = {"prompt": "{{prompt}}", "n_predict": 512} | plain(given)
    url = f"{str(body.pop('baseUrl', 'http://localhost:8080')).rstrip('/')}/completion"
    return {"url": url, "method": "POST", "body": body, "transformResponse": "json.content"}


def _refuse_others(name: str, given: dict[str, Any], known: list[str]) -> None:
    if unknown := given.keys() - set(known):
        fix = "give the key or the certificate as the path of a PEM or PFX file"
        raise SuiteError(f"the HTTP setting {name}.{min(unknown)} has no counterpart", fix)


def _key_file(name: Any, config: Config, where: Location) -> str:
    """Keys are seldom in the repository, so one that is missing now is no loss."""
    if not isinstance(name, str) or "{{" in name:
        raise SuiteError("the path of a key or a certificate must be written out")
    path = config.path.parent / name
    if not is_file(path):
        config.note(f"there is no file {name}", where, "put it there before a run")
    return config.relative(path)


def _password(name: str, given: dict[str, Any], config: Config, where: Location) -> dict[str, str]:
    if not given.get(name):
        return {}
    if variable := VARIABLE.fullmatch(str(given[name])):
        return {"password_env": variable[1] or variable[2]}
    return {"password_env": _variable_for(name, config, where)}


def _tls(given: dict[str, Any], url: str, config: Config, where: Location) -> dict[str, Any]:
    known = [*_TLS_FILES, "passphrase", "rejectUnauthorized"]
    if "servername" in given and given["servername"] == urlsplit(url).netloc.partition(":")[0]:
        known.append("servername")
    _refuse_others("tls", given, known)
    tls: dict[str, Any] = {
        ours: _key_file(given[theirs], config, where)
        for theirs, ours in _TLS_FILES.items()
        if theirs in given
    }
    if given.get("rejectUnauthorized") is False:
        tls.pop("ca", None)
        tls["verify"] = False
    return tls | _password("passphrase", given, config, where)


def _signature(given: dict[str, Any], config: Config, where: Location) -> dict[str, Any]:
    known = [*_KEY_FILES, "pfxPassword", "signatureDataTemplate", "signatureAlgorithm"]
    _refuse_others("signatureAuth", given, [*known, *_SIGNING_WITHOUT_EFFECT])
    name = next((given[key] for key in _KEY_FILES if key in given), None)
    signature = {"key": _key_file(name, config, where)}
    if text := given.get("signatureDataTemplate"):
        signature["text"] = _with_timestamp(str(text)).replace("\\n", "\n")
    if algorithm := given.get("signatureAlgorithm"):
        signature["hash"] = str(algorithm).lower().removeprefix("rsa-")
    return signature | _password("pfxPassword", given, config, where)


def _with_timestamp(text: str) -> str:
    return _TIMESTAMP.sub("{{ signature_timestamp }}", text)


def _check_signed(headers: dict[str, str], elsewhere: Any) -> None:
    is_sent = any(re.search(r"\{\{\s*signature\s*\}\}", value) for value in headers.values())
    if not is_sent or re.search(r"\{\{\s*signature", json.dumps(elsewhere)):
        raise SuiteError("a signature can be sent only in a header", "write a python target")


def _check_settings(settings: dict[str, Any]) -> None:
    if unknown := settings.keys() - _KNOWN - _WITHOUT_EFFECT:
        fix = "write a python target that makes the request"
        raise SuiteError(f"the HTTP setting {min(unknown)} has no counterpart", fix)
    for key in ("headers", "queryParams", "tls", "signatureAuth"):
        if not isinstance(settings.get(key) or {}, dict):
            raise SuiteError(f"{key} must be a mapping", "write names and values")


def _check_address(url: str, headers: dict[str, str]) -> None:
    if "{{" in json.dumps([url, *headers.values()]):
        raise SuiteError("a URL or a header cannot be a template", "move the data to the body")
    if not url.startswith(("http://", "https://", "${")):
        raise SuiteError("the provider has no URL", "give one that starts with http")
    if not json.dumps(headers, ensure_ascii=False).isascii():
        raise SuiteError("a header is not ASCII", "encode it as the service expects")
    if re.search(r"://[^/$]*@", url):
        raise SuiteError("the URL holds a password", "write ${NAME} in its place")


def _parsed(body: Any) -> Any:
    """A body that is JSON is taken apart, so that a quote in the prompt cannot break it."""
    try:
        return json.loads(body) if isinstance(body, str) else body
    except ValueError:
        return body


def _with_prompt(body: str, prompt: Any) -> Any:
    if not _USES_PROMPT.search(body):
        return body
    if _PROMPT.fullmatch(body):
        return prompt
    if not isinstance(prompt, str):
        raise SuiteError("a chat can stand only for a whole value of the body", "rewrite the body")
    if _USES_PROMPT.search(_PROMPT.sub("", body)):
        return f"{{% set prompt %}}{prompt}{{% endset %}}{body}"
    return _PROMPT.sub(lambda _: prompt, body)


def _transforms(code: Any) -> list[str]:
    if code is None or code == "json":
        return ["context.json ?? output"]
    if not isinstance(code, str) or code.startswith("file://") or "context" in code:
        fix = "set reply_path, or write a python target"
        raise SuiteError("this transformResponse has no counterpart", fix)
    code = code.strip().rstrip(";")
    if code == "text":
        return ["output"]
    is_function = re.match(r"\(.*?\)\s*=>|function\b", code)
    lines = [
        "const json = context.json;",
        'const text = typeof output === "string" ? output : JSON.stringify(json);',
        f"const reply = ({code})(json, text);" if is_function else f"const reply = ({code});",
        "if (reply?.error) throw new Error(reply.error);",
        "return reply?.output ?? reply;",
    ]
    return ["\n".join(lines)]
