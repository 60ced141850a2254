"""Writes the dashboards' JSON, or checks that it is current."""

import argparse
import sys
from pathlib import Path

from dashboards.source import capacity, service_level, teams, wait

BOARDS = (service_level.BOARD, wait.BOARD, capacity.BOARD, teams.BOARD)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m dashboards.source", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail on a difference")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent.parent)
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    if not folder.is_dir():
        parser.error(f"--folder: {folder} is not a folder")

    wanted = {folder / f"{board.name}.json": board.json().encode() for board in BOARDS}
    if not arguments.check:
        for path, content in wanted.items():
            path.write_bytes(content)
        return 0
    problems = [
        f"{path.name} differs from its source; run: make generate"
        for path, content in wanted.items()
        if not path.exists() or path.read_bytes() != content
    ]
    problems += [
        f"{path.name} has no source" for path in folder.glob("*.json") if path not in wanted
    ]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
