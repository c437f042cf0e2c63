import json
import subprocess
import sys

import sample_layouts as sample

# After each command, the script records which of the slow packages have been imported so far.
SCRIPT = """
import json, sys
from mmxspec_core.cli import build_parser, main

def list_imported():
    packages = "cv2", "matplotlib", "mmcv", "mmdet", "mmengine", "mmxspec", "numpy", "torch"
    return [name for name in packages if name in sys.modules]

build_parser().format_help()
imported = [list_imported()]
for command in sys.argv[1:]:
    assert main(command.split()) == 0
    imported.append(list_imported())
print(json.dumps(imported))
"""


def test_commands_without_a_model_import_only_what_they_use(tmp_path):
    sample.write_yolo(tmp_path / "data")
    sample.write(tmp_path / "results.json", "[]")
    sample.write(tmp_path / "points.txt", "9 9 9 9\n99 9 99 9\n9 99 9 99\n99 99 99 99\n")
    commands = [
        "data align data/visible/train/0.jpg data/infrared/train/0.jpg points.txt --out aligned",
        "score data results.json",
        "data check data",
    ]
    process = subprocess.run([sys.executable, "-c", SCRIPT, *commands], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout.splitlines()[-1]) == [
        [],  # OpenCV reads its log level on import, and `main` sets it only after parsing.
        ["cv2", "numpy"],
        ["cv2", "numpy"],
        ["cv2", "matplotlib", "numpy"],
    ]
