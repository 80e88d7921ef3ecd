"""What is specific to the openshell backend, against the stand-in in harness.openshell."""

import os

import pytest


@pytest.fixture
def broker(make_broker):
    return make_broker("openshell")


@pytest.fixture(params=["mirror", "remote"])
def either(broker, request):
    broker.configure_openshell(mode=request.param)
    return broker


def test_it_mirrors_at_sandbox_and_leaves_the_image_out(broker):
    broker.put({"a.txt": "one"})
    assert broker.sh("pwd; cat a.txt; echo two >b.txt; echo more >>.bashrc") == "/sandbox\none"
    assert sorted(os.listdir(broker.workspace)) == ["a.txt", "b.txt"]
    inside = [".bashrc", ".profile", ".venv", "a.txt", "b.txt"]
    assert sorted(os.listdir(broker.remote_workspace())) == inside
    broker.put({"a.txt": "three"})
    assert broker.run("read", "/sandbox/a.txt").out == "three"
    assert broker.api().call("exec", command="true")["isolation"] == "openshell"
