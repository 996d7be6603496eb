#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Fails if the files of a crate import each other in a circle, or one name means two types.

A large type keeps its methods in files below its own, and those have to import it. So a file may
import from the modules that contain it, except in the crates of STRICT. The script reads the source
as rustfmt leaves it, and does not look at tests.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

ROOTS = {
    "proto": "proto/proto.rs",
    "sys": "sys/sys.rs",
    "driver": "driver/driver.rs",
    "verbs": "verbs/verbs.rs",
    "iser": "iser/iser.rs",
    "ctl": "ctl/src/main.rs",
    "sim": "sim/src/lib.rs",
}
STRICT = {"driver"}
# The netlink family's tables are a crate of their own in all but name. Their names are the spec's.
GENERATED = "abi"
# The simulator's model of a target names things as the target sees them.
ONE_VOCABULARY = [("proto", "sys", "driver", "verbs", "iser"), ("proto", "ctl")]

USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
DEFINITION = re.compile(
    r"^(?:pub(?:\([^)]*\))? )?(?:struct|enum|trait|type) ([A-Z]\w*)", re.MULTILINE
)


def code_of(path: Path) -> str:
    text = path.read_text().partition("#[cfg(test)]\nmod tests {")[0]
    return re.sub(r"//.*|#\[cfg\(test\)\]\nmod \w+;|#\[path.*\nmod \w+;", "", text)


def modules_below(file: Path, folder: Path, module: Module = ()) -> Iterator[tuple[Module, Path]]:
    yield module, file
    for name in re.findall(r"\bmod (\w+);", code_of(file)):
        yield from modules_below(folder / f"{name}.rs", folder / name, (*module, name))


def expand(tree: str) -> Iterator[Module]:
    """The paths that the text of a `use` names."""
    prefixes: list[Module] = [()]
    path: Module = ()
    for token in re.findall(r"\w+|[{},*]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}" and path:
            yield prefixes[-1] + (path if path != ("self",) else ())
        if token == "}":
            prefixes.pop()
        path = () if token in "{}," else (*path, token)


class Crate:
    def __init__(self, root: Path) -> None:
        self.files = dict(modules_below(root, root.parent))
        self.code = {module: code_of(file) for module, file in self.files.items()}

    def uses(self, module: Module, *, reexported: bool) -> Iterator[Module]:
        for visibility, tree in USE.findall(self.code[module]):
            if bool(visibility) == reexported:
                yield from expand(tree)

    def resolve(self, module: Module, path: Module) -> Module | None:
        """The module that defines what `path` names, unless it is in another crate."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.files:
            return None
        for name in path:
            if name == GENERATED:
                return None
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in self.files:
                module = (*module, name)
            elif name != "self":
                uses = [*self.uses(module, reexported=True), *self.uses(module, reexported=False)]
                source = next((use for use in uses if use[-1] == name), None)
                return self.resolve(module, source) if source else module
        return module

    def imports(self, module: Module) -> set[Module]:
        inline = INLINE_PATH.findall(USE.sub("", self.code[module]))
        paths = [*self.uses(module, reexported=False), *(tuple(p.split("::")) for p in inline)]
        found = (self.resolve(module, path) for path in paths)
        return {other for other in found if other is not None and other != module}

    def circle(self, *, is_strict: bool) -> list[Path]:
        graph = {
            module: {
                other
                for other in self.imports(module)
                if is_strict or module[: len(other)] != other
            }
            for module in self.files
        }
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            return [self.files[module] for module in reversed(error.args[1])]
        return []


def complaints(rust: Path) -> Iterator[str]:
    crates = {name: Crate(rust / root) for name, root in ROOTS.items()}
    for name, crate in crates.items():
        if circle := crate.circle(is_strict=name in STRICT):
            yield "a circle of imports: " + " -> ".join(map(str, circle))
    homes: dict[tuple[Module, str], list[Path]] = defaultdict(list)
    for group in ONE_VOCABULARY:
        for crate in map(crates.__getitem__, group):
            for module, code in crate.code.items():
                for name in DEFINITION.findall(code):
                    homes[group, name].append(crate.files[module])
    for (_, name), files in homes.items():
        if len(files) > 1:
            yield f"{name} names several types: " + ", ".join(map(str, files))


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "rust")
    sys.exit("\n".join(dict.fromkeys(complaints(folder))) or None)
