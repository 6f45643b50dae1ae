import pytest

from cxr_node.faults import SetupError
from cxr_node.settings import load_settings


def load(tmp_path, text, encoding="utf-8"):
    file = tmp_path / "node.toml"
    file.write_bytes(text.encode(encoding))
    return load_settings(file)


def test_the_defaults_expose_nothing():
    settings = load_settings(None)
    assert settings.listener.host == settings.web.host == "127.0.0.1"
    assert settings.listener.allowed_callers == ("PACS",)
    assert settings.destinations == ()


def test_the_environment_overrides_one_key_and_leaves_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_TRIAGE_LISTENER__PORT", "104")
    monkeypatch.setenv("CXR_TRIAGE_LISTENER__ALLOWED_CALLERS", '["A", "B"]')
    listener = load(tmp_path, '[listener]\nport = 11112\nae_title = "AI"').listener
    assert (listener.port, listener.ae_title, listener.allowed_callers) == (104, "AI", ("A", "B"))


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    assert load(tmp_path, "[listener]\r\nport = 104\r\n", "utf-8-sig").listener.port == 104


def test_a_relative_data_dir_is_beside_the_file(tmp_path):
    assert load(tmp_path, 'data_dir = "state"').data_dir == tmp_path / "state"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[listener]\nprot = 1", "unknown key listener.prot (did you mean port?)"),
        ('[web]\ndata_dir = "x"', "web.data_dir is in the wrong section"),
        ('_env_prefix = "x"', "unknown key _env_prefix"),
        ("[listener]\nport = 70000", "listener.port"),
        ("[listener]\nallowed_callers = []", "listener.allowed_callers"),
        ('[listener]\nallowed_callers = "PACS"', "listener.allowed_callers must be a list"),
        ('[listener]\nae_title = "SEVENTEEN_LETTERS"', "listener.ae_title"),
        ('[[destinations]]\nhost = "pacs:104"', "destinations[1].host"),
        ('[[destinations]]\nobjects = ["pdf"]', "destinations[1].objects[1]"),
        ("[[destinations]]\n[[destinations]]", "named 'pacs'"),
        ('triton_url = "http://triton:8000"', "triton_url"),
        ("[listener\n", "line 1"),
        ("[listener]\nport =\xa0104", "no-break spaces"),
    ],
)
def test_a_mistake_is_named_in_one_line(tmp_path, text, named):
    with pytest.raises(SetupError) as raised:
        load(tmp_path, text)
    assert named in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_password_is_in_no_message(tmp_path):
    with pytest.raises(SetupError) as raised:
        load(tmp_path, 'broker_url = "amqp://me:hunter2@host"')
    assert "hunter2" not in str(raised.value)
    assert "hunter2" not in repr(load(tmp_path, 'broker_url = "redis://:hunter2@host"'))
