"""The wheel is whole, and the advice on an extra follows from what it declares."""

import shlex
import subprocess
import sys
import tomllib
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from tests.support.needs import ROOT
from turnstate import extras
from turnstate.backends.redis import OLDEST_CLIENT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def packages_of(extras):
    for package in (Requirement(each) for name in extras.split(",") for each in EXTRAS[name]):
        if package.name != "turnstate":
            yield package
        else:
            yield from packages_of(",".join(package.extras))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wheel"))
    [path] = WheelBuilder(str(ROOT)).build(directory=folder, versions=["standard"])
    return path


def test_the_wheel_has_every_file_of_the_package(wheel):
    source = ROOT / "src"
    files = [each for each in (source / "turnstate").rglob("*") if each.is_file()]
    wanted = {each.relative_to(source).as_posix() for each in files if each.suffix != ".pyc"}
    assert any(not name.endswith(".py") for name in wanted)
    with zipfile.ZipFile(wheel) as archive:
        assert wanted - set(archive.namelist()) == set()


def test_the_advice_installs_the_extras_own_packages_for_this_python(wheel, monkeypatch):
    monkeypatch.syspath_prepend(wheel)
    for extra in [*EXTRAS, "adk,ui"]:
        words = shlex.split(extras.advice(extra).partition(" run: ")[2])
        python = len(words) - words[::-1].index(sys.executable)
        packages = [word for word in words[python:] if word not in ("-m", "pip", "install")]
        assert set(map(Requirement, packages)) == set(packages_of(extra))


def test_a_redis_client_below_the_declared_one_is_refused_when_the_store_is_opened():
    assert f">={OLDEST_CLIENT[0]}.{OLDEST_CLIENT[1]}" in EXTRAS["redis"][0]
    script = """
import redis, turnstate
redis.VERSION, redis.__version__ = (5, 2, 1), "5.2.1"
turnstate.open("redis://127.0.0.1")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "StorageError: redis-py 5.2.1 is too old" in done.stderr
