"""Reads a YAML file into plain values, and remembers the line of every key."""

from pathlib import Path
from typing import Any

import yaml

KeyPath = tuple[str | int, ...]
_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "scanning an alias": "put text that starts with * in quotes",
}


class YamlError(Exception):
    pass


def read_yaml(path: Path) -> tuple[dict[str, Any], dict[KeyPath, int]]:
    try:
        content = path.read_bytes()
        # Given bytes, the reader finds a BOM and UTF-16 by itself.
        root = yaml.compose(content, yaml.SafeLoader)
        lines: dict[KeyPath, int] = {}
        document = _plain(root, (), lines) if root else None
    except OSError as error:
        raise YamlError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = _hint(problem, content)
        raise YamlError(f"{path}{line}: not valid YAML: {problem}{hint}") from None
    except yaml.YAMLError:
        raise YamlError(f"{path}: not UTF-8 or UTF-16 text; save it as UTF-8") from None
    except RecursionError:
        raise YamlError(f"{path}: nested too deeply, or an anchor contains itself") from None
    if not isinstance(document, dict | None):
        raise YamlError(f"{path}: expected `key: value` settings at the top level")
    return document or {}, lines


def place_of(at: KeyPath, file: Path, lines: dict[KeyPath, int]) -> str:
    """The file, with the line of the key or else of the nearest one above it."""
    line = next((f":{lines[at[:n]]}" for n in range(len(at), 0, -1) if at[:n] in lines), "")
    return f"{file}{line}"


def _hint(problem: str, content: bytes) -> str:
    hints = [hint for sign, hint in _HINTS.items() if sign in problem]
    # Text copied from a web page has these, and no editor shows them.
    before, no_break_space, _ = content.partition("\xa0".encode())
    if no_break_space:
        line = before.count(b"\n") + 1
        hints.append(f"line {line} has a no-break space; retype it")
    return f" ({hints[0]})" if hints else ""


def _plain(node: yaml.Node, at: KeyPath, lines: dict[KeyPath, int]) -> Any:
    """Scalars stay text for the schema to convert: YAML would read `1:30` as 90, `no` as false."""
    lines.setdefault(at, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*at, i), lines) for i, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    merged: dict[str, Any] = {}
    mapping: dict[str, Any] = {}
    for key_node, value_node in node.value:
        key = key_node.value
        if not isinstance(key, str) or key in mapping:
            problem = f"{key!r} is set twice" if isinstance(key, str) else "a key must be text"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
        if key == "<<":
            sources = _plain(value_node, at, lines)
            for source in sources if isinstance(sources, list) else [sources]:
                if not isinstance(source, dict):
                    problem = "<< takes a mapping"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
                merged = source | merged
        else:
            lines[*at, key] = key_node.start_mark.line + 1
            mapping[key] = _plain(value_node, (*at, key), lines)
    return merged | mapping
