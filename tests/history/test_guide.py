import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "history.md"


def test_the_examples_run_and_their_assertions_hold():
    examples = re.findall(r"^```python\n(.*?)^```", GUIDE.read_text("utf-8"), re.S | re.M)
    assert len(examples) >= 2
    exec(compile("\n".join(examples), GUIDE, "exec"), {"__name__": "guide"})
