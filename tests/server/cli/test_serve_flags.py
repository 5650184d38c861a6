"""`strictserve serve` reads its own flags, keys and schema files before anything loads."""

import json

import pytest

from strictserve.cli import main
from tests.support.calls import PET, chat_body, response_format


@pytest.fixture
def settings_from(monkeypatch):
    for name in ("STRICTSERVE_API_KEY", "VLLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def read(*flags, **variables):
        served = []
        monkeypatch.setattr("strictserve.cli.startup.server.serve", lambda settings, _: served.append(settings))
        monkeypatch.setattr("sys.argv", ["strictserve", "serve", *map(str, flags)])
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        main()
        return served[0]

    return read


def test_keys_come_from_flags_or_else_the_environment(settings_from):
    assert (settings_from().api_keys, settings_from().host) == ((), "127.0.0.1")
    assert settings_from(VLLM_API_KEY="theirs").api_keys == ("theirs",)
    assert settings_from(STRICTSERVE_API_KEY="old new\n").api_keys == ("old", "new")
    settings = settings_from("--api-key", "one", "--api-key", "hidden")
    assert settings.api_keys == ("one", "hidden")
    assert "hidden" not in repr(settings)


def test_an_empty_key_does_not_leave_the_server_open(settings_from):
    with pytest.raises(SystemExit, match="--api-key is empty"):
        settings_from("--api-key", "")
    with pytest.raises(SystemExit, match="STRICTSERVE_API_KEY is empty"):
        settings_from(STRICTSERVE_API_KEY=" ")


def test_the_store_comes_from_its_flag_or_the_environment_or_else_the_state_folder(settings_from, tmp_path):
    assert settings_from(XDG_STATE_HOME=str(tmp_path)).store.url == f"sqlite:///{tmp_path}/strictserve/store.db"
    settings = settings_from("--store-max-gib", "0.5", STRICTSERVE_STORE="postgres://ann:hidden@db/store")
    assert (settings.store.url, settings.store.max_bytes) == ("postgres://ann:hidden@db/store", 512 << 20)
    assert "hidden" not in repr(settings)
    assert settings_from("--store", "sqlite:///here.db").store.url == "sqlite:///here.db"
    assert settings_from("--no-store").store is None


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--store", "", "empty"),
        ("--store", "/var/hidden.db", "not a database URL"),
        ("--store", "mysql://ann:hidden@db/store", "not mysql"),
        ("--store", "postgresql://ann:hidden@word@db/store", "%40"),
        ("--store", "sqlite://", "needs a file"),
        ("--store-files", "gs://bucket", "s3://BUCKET"),
    ],
)
def test_a_bad_address_for_the_store_is_named_without_its_password(settings_from, flag, value, cause):
    with pytest.raises(SystemExit, match=cause) as stopped:
        settings_from(flag, value)
    assert "hidden" not in str(stopped.value)


def test_files_to_precompile_may_hold_a_schema_a_format_or_a_request(settings_from, tmp_path):
    files = [(PET, "utf-8-sig"), (response_format(PET), "utf-16"), (chat_body(PET), "utf-8")]
    for number, (value, encoding) in enumerate(files):
        (tmp_path / f"{number}.json").write_text(json.dumps(value), encoding)
    found = [fields for _, fields in settings_from("--precompile", tmp_path).precompile]
    assert found == [{"json_schema": PET}, *[{"response_format": response_format(PET)}] * 2]


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--precompile", "broken.json", "line 2"),
        ("--precompile", "absent.json", "No such file"),
        ("--max-queue", "many", "whole number"),
        ("--grace-period", "nan", "seconds"),
        ("--request-timeout", "5m", "seconds"),
    ],
)
def test_a_bad_value_is_named(settings_from, flag, value, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.json").write_text('{"type":\n}')
    with pytest.raises(SystemExit):
        settings_from(flag, value)
    message = capsys.readouterr().err.splitlines()[-1]
    assert flag in message
    assert cause in message
