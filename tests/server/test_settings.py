"""Options, variables, the choice of models and the thread budget."""

import shutil
import subprocess
import sys
from dataclasses import fields

import pytest

from pointserve.cli import runtime
from pointserve.cli.cgroups import cpu_limit, memory_limit
from pointserve.cli.main import build_parser
from pointserve.cli.variables import read_variables
from pointserve.geometry import InputError
from pointserve.models import bundled_names
from pointserve.models.folder import ModelError
from pointserve.server.registry import find_folders
from pointserve.server.settings import Settings


@pytest.fixture
def parse(monkeypatch):
    for field in fields(Settings):
        monkeypatch.delenv(f"POINTSERVE_{field.name.upper()}", raising=False)

    def parse(*arguments, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"POINTSERVE_{name}", value)
        args = build_parser().parse_args(["serve", *arguments])
        read_variables(args)
        return args

    return parse


def test_the_defaults_are_loopback_and_the_stated_limits(parse):
    args = parse()
    assert (args.host, args.port) == ("127.0.0.1", 8000)
    assert (args.max_bytes, args.max_points) == (256 << 20, 5_000_000)


def test_variables_stand_in_for_options(parse):
    args = parse(MODELS="a, b", PORT="9000", THREADS="3", MAX_BYTES="2 GB", DEVICE="cpu", HOST="")
    assert (args.models, args.port, args.threads) == (["a", "b"], 9000, 3)
    assert (args.max_bytes, args.device, args.host) == (2 * 10**9, "cpu", "127.0.0.1")


def test_keyless_is_allowed_by_a_yes_or_by_a_port_published_on_loopback(parse):
    assert (parse().allow_keyless, parse("--allow-keyless").allow_keyless) == (False, True)
    for value in ("true", "1", "127.0.0.1:8000", "[::1]:80"):
        assert parse(ALLOW_KEYLESS=value).allow_keyless is True
    for value in ("false", "0", "8000", "0.0.0.0:8000", "[::]:80", "192.0.2.1:80"):
        assert parse(ALLOW_KEYLESS=value).allow_keyless is False


def test_origins_are_written_as_a_browser_writes_them(parse):
    args = parse(CORS_ORIGINS="https://App.example:443/, http://localhost:5173")
    assert args.cors_origins == ["https://app.example", "http://localhost:5173"]


def test_an_option_wins_over_its_variable(parse):
    args = parse("c", "--port", "1", MODELS="a", PORT="not a port")
    assert (args.models, args.port) == (["c"], 1)


def test_the_port_that_kubernetes_injects_is_passed_over(parse):
    assert parse(PORT="tcp://10.96.0.12:80").port == 8000


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PORT", "70000"),
        ("MAX_BYTES", "lots"),
        ("MAX_REQUESTS", "0"),
        ("CLIENT_TIMEOUT", "nan"),
        ("PRECISION", "double"),
        ("CORS_ORIGINS", "example.org"),
        ("ROOT_PATH", "no-slash"),
    ],
)
def test_a_bad_variable_is_named_on_one_line(parse, capsys, name, value):
    with pytest.raises(SystemExit):
        parse(**{name: value})
    (line,) = capsys.readouterr().err.splitlines()
    assert f"POINTSERVE_{name}" in line
    assert repr(value) in line
    build_parser().parse_args(["models"])  # The other commands are unaffected.


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pointserve.cli", "serve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pointserve.server.settings" in imported
    assert not imported & {"numpy", "torch", "pydantic", "starlette", "uvicorn"}


def test_named_models_replace_the_bundled_ones_and_a_folder_adds_to_either(model_folders):
    root = model_folders["parts"].parent
    assert list(find_folders(Settings())) == bundled_names()
    assert set(find_folders(Settings(models_dir=root))) == {*bundled_names(), *model_folders}
    assert list(find_folders(Settings([str(root / "parts")] * 2))) == ["parts"]
    assert find_folders(Settings(["parts"], root)) == model_folders


def test_an_unknown_model_or_two_of_one_name_stop_the_start(model_folders, tmp_path):
    with pytest.raises(InputError, match="nothing"):
        find_folders(Settings(["nothing"]))
    twin = shutil.copytree(model_folders["parts"], tmp_path / "parts")
    with pytest.raises(ModelError, match="both be served as 'parts'"):
        find_folders(Settings([str(model_folders["parts"]), str(twin)]))


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/box\n", {"pod/cpu.max": "2000 1000", "pod/box/cpu.max": "4000 1000"}, 2),
        ("4:cpu,cpuacct:/docker/abc\n0::/\n", V1 | {"cpu/cpu.cfs_quota_us": "50000\n"}, 0.5),
        ("4:cpu,cpuacct:/\n", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, None),
        ("", {}, None),
    ],
)
def test_the_cpu_limit_is_read_from_either_kind_of_control_group(tmp_path, groups, files, cores):
    assert cpu_limit(control_groups(tmp_path, groups, files)) == cores


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/pod/box\n", {"pod/memory.max": "5000\n", "pod/box/memory.max": "max\n"}, 5000),
        ("6:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": "7000\n"}, 7000),
        ("6:memory:/\n", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, None),
    ],
)
def test_the_memory_limit_is_the_groups_or_the_machines(tmp_path, groups, files, limit):
    machine = memory_limit(tmp_path)
    assert 1 << 28 < machine < 1 << 48
    assert memory_limit(control_groups(tmp_path, groups, files)) == (limit or machine)


def control_groups(root, groups, files):
    tree = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("limit", "asked", "threads"),
    [(2.5, None, [2]), (0.5, None, [1]), (64, None, [16]), (2, 6, [6]), (None, None, [])],
)
def test_threads_follow_the_limit_unless_asked_for(monkeypatch, limit, asked, threads):
    chosen = []
    monkeypatch.setattr(runtime, "cpu_limit", lambda: limit)
    monkeypatch.setattr(runtime, "keep_freed_memory", lambda: None)
    monkeypatch.setattr("torch.get_num_threads", lambda: 16)
    monkeypatch.setattr("torch.set_num_threads", chosen.append)
    runtime.set_up_process(asked)
    assert chosen == threads
