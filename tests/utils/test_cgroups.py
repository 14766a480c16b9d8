import os

import pytest

from knn_cli.utils import cgroups, parallel, resources

pytestmark = pytest.mark.skipif(os.name != "posix", reason="control groups require Linux")

HIERARCHIES = {
    "version 2, limited by an ancestor": {
        "self/cgroup": "0::/jobs/7/step\n",
        "self/mountinfo": "1 0 0:1 / {}/all rw - cgroup2 cgroup2 rw\n",
        "all/jobs/7/step/memory.max": "max\n",
        "all/jobs/7/step/cpu.max": "max 100000\n",
        "all/jobs/7/memory.max": "1000\n",
        "all/jobs/cpu.max": "50000 100000\n",
        "all/other/memory.max": "5\n",
    },
    "version 1, in a container": {
        "self/cgroup": "4:memory:/docker/a/b\n1:cpu,cpuacct:/docker/a\n0::/\n",
        "self/mountinfo": "1 0 0:1 /docker/a {0}/m rw shared:1 - cgroup cgroup rw,memory\n"
        "2 0 0:2 /docker/a {0}/c rw - cgroup cgroup rw,cpu,cpuacct\n"
        "3 0 0:1 /other {0}/o rw - cgroup cgroup rw,memory\n",
        "m/b/memory.limit_in_bytes": "1000\n",
        "o/memory.limit_in_bytes": "5\n",
        "c/cpu.cfs_quota_us": "50000\n",
        "c/cpu.cfs_period_us": "100000\n",
    },
}


@pytest.mark.parametrize("hierarchy", HIERARCHIES)
def test_limits_come_from_the_process_group_and_its_ancestors(hierarchy, write, tmp_path, monkeypatch):
    for name, text in HIERARCHIES[hierarchy].items():
        write(name, text.format(tmp_path))
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path / "self")
    monkeypatch.setattr(parallel, "_get_cpu_limits", cgroups.read_cpu_limits)
    assert cgroups.read_memory_limits() == [1000]
    assert resources.get_available_memory() == 0
    assert parallel.ExecutionContext().worker_count == 1
    assert parallel.ExecutionContext(threads=2).worker_count == 2


def test_a_system_without_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    assert cgroups.read_memory_limits() == cgroups.read_cpu_limits() == []
