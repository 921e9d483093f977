"""What the `.gitignore` files in and above a folder name, for where git cannot be asked."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


@dataclass(frozen=True)
class Ignores:
    """Each rule with the folder of its file, weakest first."""

    rules: tuple[tuple[str, GitIgnoreSpecPattern], ...] = ()
    reason = "named by .gitignore"

    @classmethod
    def above(cls, folder: Path) -> Self:
        """The rules that `folder` inherits from its repository; none if they name it as a whole."""
        ignores, line = cls(), [folder, *folder.parents]
        top = next((n for n, each in enumerate(line) if (each / ".git").exists()), 0)
        for level in range(top, 0, -1):
            ignores = ignores.within(line[level])
            if ignores.name(line[level - 1], is_folder=True):
                return cls()
        return ignores

    def within(self, folder: Path) -> Self:
        return self._with(folder, folder / ".git/info/exclude")._with(folder, folder / ".gitignore")

    def _with(self, folder: Path, file: Path) -> Self:
        rules = []
        if file.is_symlink() or not file.is_file():
            return self
        for line in file.read_text("utf-8-sig", "surrogateescape").split("\n"):
            # `a/**` names what is in `a`, not `a` itself, from which a later rule may keep a file.
            spelt = f"{line.rstrip()}/*" if line.rstrip().endswith("/**") else line
            with suppress(ValueError):  # Git, too, passes over a malformed line.
                rules.append((folder.as_posix().rstrip("/") + "/", GitIgnoreSpecPattern(spelt)))
        return type(self)((*self.rules, *rules))

    def name(self, path: Path, is_folder: bool) -> bool:
        """The last rule for the path itself decides. The caller has asked about its folders."""
        text = path.as_posix()
        for base, rule in reversed(self.rules):
            if rule.include is not None and _names(rule, text.removeprefix(base), is_folder):
                return rule.include
        return False


def _names(rule: GitIgnoreSpecPattern, path: str, is_folder: bool) -> bool:
    is_for_any_depth = "/" not in str(rule.pattern).rstrip().removesuffix("/")
    text = (path.rpartition("/")[2] if is_for_any_depth else path) + ("/" if is_folder else "")
    found = rule.match_file(text)
    if found is None:
        return False
    # A match that stops at a slash on the way is of a folder above.
    return "ps_d" not in found.match.groupdict() or found.match.end() == len(text)
