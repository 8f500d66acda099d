"""What libaortc offers to programs that were linked against a release, as one fact a line.

library.py check BUILD SOURCE    fails if a fact that a release listed no longer holds
library.py print BUILD SOURCE    prints the facts that no release has listed yet
"""

import re
import subprocess
import sys
from pathlib import Path


def symbols(build):
    command = ["nm", "-D", "--defined-only", build / "libaortc.so.0"]
    for line in subprocess.check_output(command, text=True).splitlines():
        symbol = line.split()[-1].replace("@@", "@")
        yield f"libaortc.so.0 has {symbol}"
        # Only some linkers list a version as a symbol of its own.
        yield f"libaortc.so.0 has {symbol.rpartition('@')[2]}"


def declarations(source):
    header = (source / "include/aortc/aortc.h").read_text()
    header = " ".join(re.sub(r"/\*.*?\*/|^#[^\n]*", "", header, flags=re.S | re.M).split())
    for function in re.findall(r"AORTC_API ([^;]*)", header):
        yield re.sub(r"(?<=[ *])\w+(?=(\[\d+\])?[,)])", "_", function)
    yield from re.findall(r"AORTC_\w+ = -?\d+", header)
    # Callers allocate the structs, so a new member would break their programs too.
    yield from re.findall(r"struct \w+ \{.*?\}", header)


def main(verb, build, source):
    facts = {*symbols(Path(build)), *declarations(Path(source))}
    lists = Path(source).glob("tests/data/release-*/library.txt")
    released = {line for path in lists for line in path.read_text().splitlines()}
    assert released, "no release has listed its library"
    if verb == "print":
        sys.stdout.writelines(f"{fact}\n" for fact in sorted(facts - released))
    elif broken := sorted(released - facts):
        sys.exit("\n  ".join(["These lines of release-*/library.txt no longer hold:", *broken]))


if __name__ == "__main__":
    main(*sys.argv[1:])
