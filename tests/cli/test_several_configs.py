import harness
from harness.records.store import ResultStore
from running.support import SMALL_DATASET, STUB_PLUGIN

COMMON_YAML = f"datasets: ['{SMALL_DATASET}']\niterations: 2\n"


def test_two_configs_produce_one_run_and_one_table(command, write, tmp_path):
    first = write("first.yaml", f"{COMMON_YAML}methods: basilisk\nsweep: {{pool_size: [5, 6]}}")
    second = write(
        "second.yaml", f"{COMMON_YAML}methods: [basilisk, probe-cpu]\nplugins: {STUB_PLUGIN}\nset: {{pool_size: 6}}"
    )
    output = command("run", "--config", first, "--config", second, "--out", tmp_path, "--repeats", 2, "--inline")
    assert output.count("trials to run") == output.count("4 trials to run") == 1
    commands = {record.setting.method: record.command for record in ResultStore(tmp_path).read_records()}
    assert "--method probe-cpu" in commands["probe-cpu"]
    board = harness.run(config=[first, second], out=tmp_path, repeats=2, inline=True, quiet=True)
    assert sorted(board["name"]) == ["basilisk (pool_size=5)", "basilisk (pool_size=6)", "probe-cpu"]


def test_each_config_keeps_its_output_directory_and_runs_after_failure(command, write, tmp_path):
    failing = f"methods: probe-cpu\nplugins: {STUB_PLUGIN}\nset: {{fault: raise}}"
    first = write("first.yaml", f"{COMMON_YAML}out: {tmp_path / 'first'}\n{failing}")
    second = write("second.yaml", f"{COMMON_YAML}out: {tmp_path / 'second'}\nmethods: gmr")
    command("run", "--config", first, "--config", second, "--inline", status=1)
    statuses = [
        {record.status for record in ResultStore(tmp_path / name).read_records()} for name in ("first", "second")
    ]
    assert statuses == [{"error"}, {"done"}]


def test_tune_rejects_two_configs(cli, write):
    path = write("first.yaml", f"{COMMON_YAML}methods: basilisk")
    status, _, error_output = cli("tune", "--config", path, "--config", path)
    assert status == 2 and "one --config, not 2" in error_output
