"""Lets a library that was built for glibc 2.34 load under glibc 2.28.

Usage: unversion.py FILE

glibc 2.32 and 2.34 gave new versions to the functions that they moved from libpthread and libdl to
libc. This makes the library ask for those functions by name alone. It changes no code.
"""

import re
import struct
import subprocess
import sys
from pathlib import Path

# A row of `readelf --version-info` for a version that the file needs.
NEED = re.compile(r"0x(\w+): +Name: GLIBC_2\.(\d+)\S* +Flags: \w+ +Version: (\d+)")
ANY_VERSION = 1

path = Path(sys.argv[1])
elf = bytearray(path.read_bytes())
listing = subprocess.check_output(["readelf", "--wide", "--version-info", path], text=True, env={"LC_ALL": "C"})


def section(name: str) -> tuple[int, int]:
    """Returns the offset of the section, and the number of its entries."""
    [(count, offset)] = re.findall(rf"'{name}' contains (\d+) entr\w+:\n.*Offset: (\w+)", listing)
    return int(offset, 16), int(count)


(needs, _), (symbols, count) = section(".gnu.version_r"), section(".gnu.version")
rows = [(needs + int(place, 16), int(minor), int(index)) for place, minor, index in NEED.findall(listing)]
too_new = {index: place for place, minor, index in rows if minor > 28}
for symbol in range(symbols, symbols + 2 * count, 2):
    if struct.unpack_from("<H", elf, symbol)[0] in too_new:
        struct.pack_into("<H", elf, symbol, ANY_VERSION)
# The loader also checks each needed version by itself, so those take the hash and name of the oldest.
oldest, _, _ = min(rows, key=lambda row: row[1])
for place in too_new.values():
    for field in 0, 8:
        elf[place + field : place + field + 4] = elf[oldest + field : oldest + field + 4]
path.write_bytes(elf)
