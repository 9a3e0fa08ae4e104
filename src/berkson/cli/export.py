"""`berkson export`"""

import sys
from typing import Any

from berkson.model.model import load


def run_command(arguments: dict[str, Any]) -> int:
    content = load(arguments.pop("model")).export(**arguments)
    if isinstance(content, str):
        sys.stdout.write(content)
    elif sys.stdout.isatty():
        raise ValueError("an ONNX model is binary: redirect the output to a file, as in > model.onnx")
    else:
        sys.stdout.buffer.write(content)
    return 0
