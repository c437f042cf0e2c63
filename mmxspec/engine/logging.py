"""Messages of a run. MMEngine's own messages go only to the log file."""

from mmengine.dist import master_only
from mmengine.logging import MMLogger

from mmxspec_core.utils.console import console


@master_only
def log_message(message: str) -> None:
    MMLogger.get_current_instance().info(message)
    console.print(message)
