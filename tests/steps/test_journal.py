"""A journal, against a plain account of what it should hold."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manygwas.steps.journal import Journal, Record
from manygwas.steps.layout import Layout
from manygwas.steps.tasks import JOB_SECONDS, Cost, Task, packed

NAMES = st.sampled_from(["a", "b.npy", "deep/c", "private:d"])
PIECES = st.lists(st.dictionaries(NAMES, st.binary(max_size=2), max_size=3), min_size=1, max_size=4)


def folders(top):
    (top / "private").mkdir(parents=True)
    return Layout(top / "results", top / "private")


def add(layout, key, files, waits=False, careful=False):
    staged = folders(Path(tempfile.mkdtemp(dir=layout.root.parent)))
    for name, content in files.items():
        staged.path(name).parent.mkdir(parents=True, exist_ok=True)
        staged.path(name).write_bytes(content)
    try:
        opened(layout, careful).add(Record(key), staged, waits)
    finally:
        shutil.rmtree(staged.root.parent)


def opened(layout, careful=False):
    return Journal(layout, layout.root / "journal", careful)


def held(layout):
    tops = {"": layout.root, "private:": layout.private}
    return {
        prefix + str(path.relative_to(top)): path.read_bytes()
        for prefix, top in tops.items()
        for path in top.rglob("*")
        if path.is_file() and path.name != "journal"
    }


@given(PIECES, st.booleans(), st.booleans())
def test_the_kept_work_and_the_users_files_are_all_that_is_left(pieces, waits, careful):
    with tempfile.TemporaryDirectory() as top:
        layout = folders(Path(top))
        (layout.root / "deep").mkdir(parents=True)
        (layout.root / "deep/mine").write_bytes(b"mine")
        for number, files in enumerate(pieces):
            add(layout, str(number), files, waits and number > 0, careful)
            assert opened(layout).whole(str(number))
        if waits:
            assert held(layout).items() >= pieces[0].items()
        opened(layout, careful).keep([last := str(len(pieces) - 1)])
        assert held(layout) == pieces[-1] | {"deep/mine": b"mine"}
        assert opened(layout).whole(last)


@pytest.mark.parametrize("moves", range(3))
def test_work_that_is_cut_short_while_it_moves_leaves_no_litter(tmp_path, monkeypatch, moves):
    layout, real, done = folders(tmp_path), shutil.move, []
    add(layout, "old", dict.fromkeys("abc", b"old"), careful=True)

    def move(*paths):
        if len(done) == moves:
            raise KeyboardInterrupt
        done.append(real(*paths))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move)
        add(layout, "cut", dict.fromkeys("abc", b"cut"), careful=True)
    assert (bool(opened(layout).whole("old")), opened(layout).whole("cut")) == (moves == 0, None)
    add(layout, "new", {"a": b"new", "b": b"new"}, careful=True)
    opened(layout, careful=True).keep(["new"])
    assert held(layout) == {"a": b"new", "b": b"new"}


def test_a_line_that_is_cut_short_spoils_no_other(tmp_path):
    layout = folders(tmp_path)
    add(layout, "first", {"a": b"1"})
    add(layout, "second", {"b": b"2"})
    (path := layout.root / "journal").write_bytes(path.read_bytes()[:-9])
    add(layout, "third", {"c": b"3"})
    assert [bool(opened(layout).whole(key)) for key in ("first", "second", "third")] == [1, 0, 1]


@given(st.lists(st.floats(0, 100), max_size=30))
def test_tasks_share_a_job_only_up_to_its_time(seconds):
    tasks = [Task(str(number), "", None, Cost(own)) for number, own in enumerate(seconds)]
    jobs = packed(tasks, on_gpu=False)
    assert [task for job in jobs for task in job] == tasks
    assert all(len(job) == 1 or sum(t.cost.seconds for t in job) <= JOB_SECONDS for job in jobs)
    assert len(jobs) <= 1 + 2 * (sum(seconds) + len(seconds) / 10) / JOB_SECONDS
