"""Reading a `.env`, and telling its secrets from its settings."""

import pytest

from pytest_stageflow.calls.secrets import secrets_among
from pytest_stageflow.readers.env_files import read_env_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_it_is_read_however_it_was_saved(tmp_path, encoding, line_end):
    lines = ["A=1", "# note", 'export B = "two words" # why', "BARE", "C=", ""]
    (tmp_path / ".env").write_bytes(line_end.join(lines).encode(encoding))
    assert read_env_file(tmp_path / ".env") == {"A": "1", "B": "two words", "C": ""}


def test_values_are_secrets_under_any_name_unless_they_are_plainly_settings():
    secret = {"DOOR": "c0ffee-77aa", "DB_PASS": "horse-battery", "MODEL_KEY": "ab12cd34ef"}
    settings = {
        "CHAT_MODEL": "gpt-4o-mini",
        "API_VERSION": "2024-10-21",
        "SEARCH": "http://127.0.0.1:9200",
        "STAGE": "production",
        "LIMIT": "100000000",
        "GREETING": "Welcome to the shop",
        "INDEX": "./data/index.db",
    }
    assert secrets_among(secret | settings) == secret
