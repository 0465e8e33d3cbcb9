"""Copies with an overlay's texts never write through to the user's files."""

import shutil

from pytest_stageflow.readers.files import Overlay
from pytest_stageflow.workspace.overlaid import overlaid, write_over


def test_a_linked_folder_in_a_copy_becomes_a_real_one(tmp_path):
    shared, plugin, copy = tmp_path / "shared", tmp_path / "plugin", tmp_path / "copy"
    shared.mkdir()
    plugin.mkdir()
    (shared / "SKILL.md").write_text("new")
    (plugin / "skill").symlink_to(shared)
    shutil.copytree(plugin, copy, symlinks=True)
    write_over(copy, plugin, Overlay({plugin / "skill/SKILL.md": "old"}))
    assert [(each / "SKILL.md").read_text() for each in (copy / "skill", shared)] == ["old", "new"]


def test_a_stand_in_has_the_old_texts_and_reaches_the_rest(tmp_path):
    kit = tmp_path / "kit"
    for name in ("hooks/run.py", "lib/rules.py", "lib/added.py", "data/list.txt"):
        (kit / name).parent.mkdir(parents=True, exist_ok=True)
        (kit / name).write_text("new")
    texts = {kit / "lib/rules.py": "old", kit / "lib/added.py": None}
    found = overlaid(kit, Overlay(texts, [kit / "hooks/run.py"], tmp_path))
    assert ((found / "hooks/run.py").resolve().parents[1] / "lib/rules.py").read_text() == "old"
    assert (found / "data/list.txt").read_text() == "new"
    assert not (found / "lib/added.py").exists()
    assert {path.read_text() for path in kit.rglob("*.*")} == {"new"}
    assert overlaid(kit, Overlay()) == kit
