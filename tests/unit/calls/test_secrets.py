"""What the redactor finds without being told, and what it leaves alone."""

import json

import pytest

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.store.redaction import redact, unredact
from pytest_stageflow.core.errors import TrialError

TOKEN = "madeUp7Qw2Lx9Rt4Vb8Nz"
PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{TOKEN}\nbWFkZQ==\n-----END RSA PRIVATE KEY-----"
HOLDERS = [
    f"key\nsk-proj-{TOKEN}",
    f"gsk_{TOKEN}",
    f"eyJhbGciOiJub25lIn0.{TOKEN}.{TOKEN}",
    PEM,
    f"Bearer {TOKEN}",
    f"postgres://app:{TOKEN}@db/shop",
    f"GET /orders?page=2&access_token={TOKEN}&size=9",
    f"https://files.example/a.pdf?sv=1&sig={TOKEN}",
    f"export SHOP_TOKEN={TOKEN}",
    f"Authorization: Basic {TOKEN}",
    repr({"clientSecret": TOKEN}),
    {"headers": {"X-Api-Key": TOKEN}},
    {"servers": [{"authorization_token": TOKEN}]},
    {"request.header.authorization": TOKEN},
    {"Cookie": f"theme=dark; session={TOKEN}"},
    {"password": TOKEN, "note": f"It is {TOKEN}."},
    {"api_keys": [TOKEN]},
    {"Authorization": [f"Basic {TOKEN}"]},
    {"headers": [{"name": "X-Api-Key", "value": TOKEN}]},
    {"API Key": TOKEN},
    {"nextauth_secret": TOKEN},
    {"profile_token": TOKEN},
    {"project_token": TOKEN},
    {"smtp_password": f"a&3${TOKEN}"},
    {"encryption_key": f"ab/{TOKEN}="},
    f"PGPASSWORD={TOKEN}",
    f"Server=db;Pwd={TOKEN};",
    f"Cookie: theme=dark; session={TOKEN}",
    f"https://{TOKEN}@git.example/a.git",
    f"https://hooks.slack.com/services/T0/B0/{TOKEN}",
    f"next=%2Forders%3Faccess_token%3D{TOKEN}",
    f"'api_key' => '{TOKEN}'",
    f"deploy --token {TOKEN} --force",
    f"deploy --force --api-key '{TOKEN}'",
    ["deploy", "--token", TOKEN],
    f"<login><password>{TOKEN}</password></login>",
    f'<wsse:Password Type="text">\n  {TOKEN}\n</wsse:Password>',
    f"<ApiKey><![CDATA[{TOKEN}]]></ApiKey>",
]


@pytest.mark.parametrize("depth", range(3))
@pytest.mark.parametrize("data", HOLDERS, ids=range(len(HOLDERS)))
def test_a_secret_is_hidden_at_any_depth_of_json_which_stays_valid(data, depth):
    for _ in range(depth):
        data = json.dumps({"result": data})
    assert Secrets().may_be_in(json.dumps(data))
    hidden = Secrets().hide(data)
    assert TOKEN not in str(hidden)
    assert Secrets().hide(hidden) == hidden
    for _ in range(depth):
        hidden = json.loads(hidden)["result"]


@pytest.mark.parametrize("data", [[["Authorization", TOKEN]], {"credentials": {"value": TOKEN}}])
def test_a_secret_is_hidden_where_its_name_stands_apart(data):
    assert Secrets().may_be_in(json.dumps(data))
    assert TOKEN not in str(Secrets().hide(data))


@pytest.mark.parametrize("depth", range(3))
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"password": 48151623, "age": 1234}, {"password": "[redacted password]", "age": 1234}),
        ("{'db_password': 4815}", "{'db_password': '[redacted db_password]'}"),
        ("user=ann&password=48151623&x=1", "user=ann&password=[redacted password]&x=1"),
        ("login --password 48151623", "login --password [redacted password]"),
        ("login --password=48151623", "login --password=[redacted --password]"),
        (["--password", "open"], ["--password", "[redacted password]"]),
        ("<password>open</password>", "<password>[redacted password]</password>"),
    ],
)
def test_a_number_or_a_word_is_hidden_under_a_sure_name(data, expected, depth):
    for _ in range(depth):
        data, expected = json.dumps({"result": data}), json.dumps({"result": expected})
    assert Secrets().may_be_in(json.dumps(data))
    assert Secrets().hide(data) == expected
    assert Secrets().hide(expected) == expected


def test_a_weak_password_is_hidden_only_where_it_is_named():
    hidden = Secrets().hide([json.dumps({"Password": 'a"b'}), {"password": "open"}, "It is open."])
    assert hidden[0] == '{"Password": "[redacted Password]"}'
    assert hidden[1:] == [{"password": "[redacted password]"}, "It is open."]


@pytest.mark.parametrize(
    "data",
    [
        "task-2025-03-01-number-one, hf_hub_download_the_file, https://a.example:80/@me",
        "password = hash_password(new_password2)",
        'api_key = os.environ["OPENAI_API_KEY"]',
        "Reset your password: click the link.",
        "The bearer of bad news, and the bearer 20240101 of this cheque",
        "sk-learn-tutorial-2024-edition, hf_hub_download_V2_function",
        "http://host:80?mail=a@b.example",
        'OpenAI(api_key="your-api-key")',
        {"authorization": "approved", "cookie": "chocolate chip", "password": "***"},
        {"product_key": "SKU12345678901", "prior_authorization": "PA2024011299"},
        {"tokens": ["internationalisation2"], "required": ["password", "email"]},
        {"key": "PROJ-1234", "token": "Hello", "max_tokens": 9, "monkey": TOKEN},
        {"next_page_token": TOKEN, "idempotency_key": TOKEN, "prompt_cache_key": TOKEN},
        {"key": "reports/2024/q1-summary.pdf", "api_key": "${SHOP_KEY}"},
        {"properties": {"password": {"type": "string"}}, "reset_password": "Resets a password."},
        {"encrypted_content": f"gAAAA-sk-{TOKEN}_hf_{TOKEN}", "signature": TOKEN},
        {"password": 1, "has_password": True, "max_tokens": 4096, "token": 50256, "key": 20240101},
        '{"password": 0, "total_tokens": 12345, "api_key": 1234.5}',
        "Use --password to set it, --token $SHOP_TOKEN, --key certs/a1.pem or --max-tokens 4096",
        ["login", "--password", "--user", "ann", "--sort-key", TOKEN],
        "<key>CFBundleShortVersionString</key><token>Hello</token><password>***</password>",
        "Put it between <password> and </password>, as in <password>${PASSWORD}</password>",
    ],
)
def test_what_is_no_secret_is_left_alone(data):
    assert Secrets().hide(data) == data


def replayed(stored, asked=None):
    return unredact(stored, Secrets(), pytest.fail, asked)["text"]


def test_a_reply_gets_back_the_secret_that_it_repeated_of_its_request():
    stored = redact({"text": f"It is {TOKEN}"}, Secrets(), {"access_token": TOKEN})
    assert TOKEN not in json.dumps(stored)
    assert replayed(stored, {"access_token": TOKEN}) == f"It is {TOKEN}"
    assert replayed(stored, {"access_token": "todays-1"}) == "It is todays-1"


def test_a_leaked_key_that_cannot_be_put_back_is_not_graded():
    stored = redact({"text": f"It is sk-proj-{TOKEN}"}, Secrets())
    assert TOKEN not in json.dumps(stored)
    with pytest.raises(TrialError, match="cannot be graded"):
        replayed(stored)


def test_an_example_that_the_model_made_up_replays():
    text = 'Use postgres://user:pass1234@host, "sk-1234567890abcdefXYZ" or {"password": "hunter22"}'
    assert replayed(redact({"text": text}, Secrets())) == text


def test_what_a_response_only_repeats_of_its_request_needs_no_secret():
    tools = [{"type": "mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}]
    output = [{"type": "mcp_call", "output": json.dumps({"api_key": "x" + TOKEN})}]
    response = {"object": "response", "tools": tools, "output": output}
    stored = redact({"request": {}, "response": response, "text": ""}, Secrets(), {"tools": tools})
    assert TOKEN not in json.dumps(stored)
    assert replayed(stored) == ""


def test_a_value_that_is_json_stays_json():
    hidden = Secrets().hide({"app.params.api_key": json.dumps(TOKEN)})
    assert hidden == {"app.params.api_key": '"[redacted api_key]"'}
