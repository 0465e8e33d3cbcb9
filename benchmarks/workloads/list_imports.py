"""Run pytest, then name the packages that it imported."""

import sys

import pytest

status = pytest.main()
print("imported:", *sorted({name.partition(".")[0] for name in sys.modules}))
sys.exit(status)
