"""The argument parser. Command modules import heavy libraries only inside the commands that need them."""

from argparse import ArgumentParser
from importlib.metadata import version
from typing import NoReturn

from mmxspec_core.cli import data_commands, model_commands, run_commands, score_command, study_command
from mmxspec_core.utils.escaping import escape_control_characters


class _EscapingParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The message may quote a file name that the shell expanded from a pattern."""
        super().error(escape_control_characters(message))


def build_parser() -> ArgumentParser:
    parser = _EscapingParser("mmxspec", description="Detect objects in the dark from visible + infrared pairs.")
    parser.add_argument("--version", action="version", version=version("mmxspec"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in run_commands, model_commands, score_command, study_command, data_commands:
        module.add_commands(commands)
    return parser
