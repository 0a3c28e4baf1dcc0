"""Lets these tests import `onnx_graphs`, which pytest's importlib mode would not find."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))
