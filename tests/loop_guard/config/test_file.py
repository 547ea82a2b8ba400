from codecs import BOM_UTF8
from concurrent.futures import ThreadPoolExecutor

import pytest

from loop_guard.config.file import MAX_BYTES, ConfigError, ConflictError, PolicyFile, Setting

TEXT = "[defaults]\nmax_steps = 9\n[projects.a]\nrun_budget_usd = 5\n"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "loop-guard.toml"
    path.write_text(TEXT)
    file = PolicyFile(path)
    file.load()
    return file


def settle(file):
    return [file.refresh() for _ in range(3)]


def budget(file):
    return file.config.policy("a").run_budget_usd


def test_the_first_save_creates_the_file_and_its_folder(tmp_path):
    file = PolicyFile(tmp_path / "new" / "loop-guard.toml")
    assert file.load().projects == {}
    assert not any(settle(file))
    file.set("a", {"run_budget_usd": "2"}, file.version)
    assert PolicyFile(file.path).load().policy("a").run_budget_usd == budget(file) == 2


def test_an_edit_is_taken_up_once_it_stands_still(file):
    file.path.write_text(TEXT.replace("5", "50"))
    assert settle(file) == [False, True, False]
    assert budget(file) == 50


def test_a_half_written_file_lifts_nothing(file):
    file.path.write_text(TEXT.partition("run_")[0])
    assert not file.refresh()
    file.path.write_text(TEXT)
    assert not any(settle(file))
    assert budget(file) == 5


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text(TEXT + "mood = 1\n"), "line 5"),
        (lambda path: path.write_text(""), "missing or empty"),
        (lambda path: path.unlink(), "missing or empty"),
        (lambda path: path.write_text(TEXT, encoding="utf-16"), "not UTF-8"),
        (lambda path: path.write_text("#" * (MAX_BYTES + 1)), "larger than"),
    ],
)
def test_a_bad_edit_leaves_the_last_good_policy_until_it_is_mended(file, spoil, words):
    spoil(file.path)
    assert any(settle(file))
    assert words in file.error
    assert budget(file) == 5
    file.path.write_text(TEXT)
    assert any(settle(file))
    assert file.error is None


def test_a_file_of_comments_lifts_every_limit(file):
    file.path.write_text("# nothing\n")
    settle(file)
    assert budget(file) is None


def test_a_save_over_a_vanished_file_keeps_the_limits_in_force(file):
    file.path.unlink()
    file.set("a", {"max_steps": 3})
    assert budget(file) == 5


def test_a_save_keeps_the_mark_line_ends_mode_and_symlink(tmp_path):
    target, link = tmp_path / "real.toml", tmp_path / "link.toml"
    before = BOM_UTF8 + '# é\r\n[projects."Café"]\r\nmax_steps = 1\r\n'.encode()
    target.write_bytes(before)
    target.chmod(0o640)
    link.symlink_to(target)
    PolicyFile(link).set("CAFE\u0301", {"max_steps": 2})
    assert target.read_bytes() == before.replace(b"= 1", b"= 2")
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_bad_change_saves_none_of_the_changes(file):
    with pytest.raises(ConfigError) as caught:
        file.set("a", {"max_steps": 3, "tools.x.action": "denny"})
    assert caught.value.key == "tools.x.action"
    assert (file.path.read_text(), file.error) == (TEXT, None)


def test_an_edit_made_meanwhile_is_not_overwritten(file):
    file.path.write_text(TEXT + "# mine\n")
    with pytest.raises(ConflictError):
        file.set("a", {"max_steps": 3}, file.version)
    assert file.path.read_text() == TEXT + "# mine\n"


def test_saves_at_once_lose_nothing(file):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: PolicyFile(file.path).set(f"p{n}", {"max_steps": n}), range(8)))
    assert len(file.load().projects) == 9


def test_a_preview_changes_nothing(file):
    assert file.preview("a", {"run_budget_usd": None}).policy("a").run_budget_usd is None
    assert (file.path.read_text(), budget(file)) == (TEXT, 5)


def test_sources(file):
    file.set("a", {"tools.x.action": "deny"})
    sources = file.sources("A")
    assert sources["run_budget_usd"] == Setting(5, "project")
    assert sources["max_steps"] == Setting(9, "defaults")
    assert sources["max_turn_steps"] == Setting(500, "built in")
    assert sources["tools.x.action"] == Setting("deny", "project")
