import pytest

from mmxspec_core.cli.interruptions import format_resume_hint


@pytest.mark.parametrize(
    "flags, expected",
    [
        ("", "--work-dir run --resume"),
        ("--resume", "--resume --work-dir run"),
        ("--work-dir run --resume", "--work-dir run --resume"),
        ("--work-dir run --resume old.pth", "--work-dir run --resume old.pth --resume"),
    ],
)
def test_resume_hint_continues_from_the_work_dir(flags, expected):
    hint = format_resume_hint(["train", "config.py", *flags.split()], "run")
    assert hint.splitlines()[-1] == f"mmxspec train config.py {expected}"
