"""Start a kernel under any host's IPython settings, and say why if it does not start."""

import contextlib
import logging
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import IO

from support.errors import UserError

# Every environment reads the host's settings. Colab's name a kernel class and an extension that only its Python has.
KERNEL_ARGUMENTS = (
    "--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel",
    "--IPKernelApp.reraise_ipython_extension_failures=False",
    "--log-level=ERROR",
)
# By its words, since jupyter_client raises a bare RuntimeError.
_DID_NOT_START = re.compile(r"Kernel died before replying|Kernel didn't respond")


def _is_about_something_else(record: logging.LogRecord) -> bool:
    return not _DID_NOT_START.search(record.getMessage())


@contextlib.contextmanager
def kernel_errors(notebook: str) -> Iterator[IO[str]]:
    """A file for a kernel's standard error, which is printed when the kernel has ended.

    If the kernel did not start, raises UserError with the file's last line instead.
    """
    logging.getLogger("papermill").addFilter(_is_about_something_else)
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as file:
        try:
            yield file
        except RuntimeError as error:
            if not _DID_NOT_START.match(str(error)):
                raise
            file.seek(0)
            cause = (file.read().strip() or str(error)).splitlines()[-1]
            file.truncate(0)
            raise UserError(
                f"The kernel for {notebook} did not start ({cause}): "
                "check this machine's IPython settings, or install the project again."
            ) from None
        finally:
            file.seek(0)
            sys.stderr.write(file.read())
