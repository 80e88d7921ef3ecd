"""Config files and secret refs, as a caller meets them."""

import pytest

YAML = """\
base: &base {backend: local, workspaceAccess: rw}
agents:
  defaults:
    sandbox: {<<: *base, mode: off}
  entries:
    main: {default: true}
    build:
      sandbox: {mode: all, scope: session}
"""


def test_yaml_as_windows_saves_it(local_broker):
    path = local_broker.dir / "config.yaml"
    path.write_bytes(YAML.replace("\n", "\r\n").encode("utf-8-sig"))
    assert local_broker.json("explain", "--config", path)["sandbox"]["mode"] == "off"
    build = local_broker.json("explain", "--config", path, "--agent", "build")["sandbox"]
    assert (build["mode"], build["scope"], build["backend"]) == ("all", "session", "local")


def test_a_misspelt_key_runs_nothing(local_broker):
    local_broker.configure(workspaceAcess="ro")
    lines = local_broker.config_path.read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if "workspaceAcess" in text)
    error = local_broker.run("exec", "touch", "ran", status=125).err
    assert f"{local_broker.config_path}:{line}: agents.defaults.sandbox.workspaceAcess" in error
    assert "'workspaceAccess'" in error
    assert not (local_broker.workspace / "ran").exists()


def test_a_home_directory_is_no_workspace_unasked(local_broker):
    options = {"cwd": local_broker.home, "env": {"SANDBOX_CONFIG": None}}
    assert "home directory" in local_broker.run("exec", "true", status=125, **options).err
    assert local_broker.json("list", **options)["containers"] == []


@pytest.mark.parametrize("source", ["inline", "env", "file"])
def test_key_data_beats_the_file_and_is_not_kept(ssh_broker, source):
    key = (ssh_broker.dir / "identity").read_text()
    (ssh_broker.dir / "identity").write_text("not a key")
    pasted = "\ufeff" + key.replace("\n", "\\n" if source == "env" else "\r\n")
    secret_file = ssh_broker.dir / "secret"
    secret_file.write_bytes(pasted.encode())
    secret_file.chmod(0o600)
    provider = {"source": "file", "path": "secret", "mode": "singleValue"}
    ssh_broker.config["secrets"] = {"providers": {"mine": provider}}
    file_ref = {"source": "file", "provider": "mine", "id": "value"}
    data = {"inline": pasted, "env": "${KEY}", "file": file_ref}[source]
    ssh_broker.configure(ssh={"identityData": data})

    assert ssh_broker.sh("echo in", env={"KEY": pasted}) == "in\n"
    body = key.splitlines()[3]
    assert body not in ssh_broker.run("explain", "--json", env={"KEY": pasted}).out
    for path in ssh_broker.state.rglob("*"):
        assert not path.is_file() or body.encode() not in path.read_bytes(), path


def test_an_unresolved_ref_blocks_calls_but_not_explain(ssh_broker):
    ssh_broker.configure(ssh={"identityData": "$ABSENT"})
    assert "ABSENT is unset" in ssh_broker.run("exec", "true", status=125).err
    assert ssh_broker.json("explain")["sandbox"]["backend"] == "ssh"


def test_the_next_start_sweeps_left_over_keys(local_broker):
    left = local_broker.state / "identities" / "0123456789abcdef"
    left.mkdir(parents=True)
    (left / "identity").write_text("key")
    local_broker.run("list")
    assert not left.exists()
