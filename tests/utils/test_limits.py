from mmxspec_core.utils import limits


def test_limits_follow_cgroups_and_local_ranks(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    files = {"own": "0::/job/step", "job/memory.max": "4000", "job/step/memory.max": "max", "cpu.max": "50000 100000"}
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUP", tmp_path / "own")
    assert (limits.get_usable_memory(), limits.count_usable_cores()) == (4000, 1)
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2)")
    assert (limits.get_usable_memory(), limits.count_usable_cores()) == (1000, 1)
