"""Pack this interpreter as `layer FILE`, or a package as `wheels DIR NAME`, with the libraries that training loads."""

from __future__ import annotations

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

UNUSED = {"include", "test", "tests", "pip"}
SITE = Path(sysconfig.get_path("purelib"))

# Any image with glibc has the first libraries, and uv needs them. MKL picks its own when they are first used.
TRAINING = """
import ctypes, hashlib, importlib.util, ssl, uuid
for name in "libgcc_s.so.1", "libpthread.so.0", "librt.so.1", "libdl.so.2", "libutil.so.1":
    ctypes.CDLL(name)
if importlib.util.find_spec("torch"):
    import torch, numpy
    x = torch.randn(64, 64, dtype=torch.float64, requires_grad=True)
    (x @ x).tanh().exp().log().sum().backward()
    torch.optim.SGD([x], lr=0.1).step()
"""


def loaded_libraries() -> set[Path]:
    """Return them by the names that the loader used, which may be links."""
    env = {**os.environ, "LD_DEBUG": "libs"}
    said = subprocess.run([sys.executable, "-c", TRAINING], env=env, capture_output=True, text=True, check=True).stderr
    loaded = {Path(os.path.normpath(path)) for path in re.findall(r"calling init: (/.+)", said)}
    return loaded | {
        path for name in re.findall(r"find library=(\S+)", said) if (path := Path(sys.prefix, "lib", name)).exists()
    }


def files_below(top: Path, skip: set[str]) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(set(folders) - skip)
        yield from (Path(folder, name) for name in sorted(names))


def write_layer(to: Path) -> None:
    paths = {
        Path(sys.executable),
        Path(sys.prefix, "pyvenv.cfg"),
        Path(sys.prefix, "bin", "python3"),
        *loaded_libraries(),
    }
    paths |= {*files_below(Path(sysconfig.get_path("stdlib")), UNUSED), *files_below(SITE, UNUSED)}
    waiting, written = sorted(paths), set()
    with tarfile.open(to, "w", format=tarfile.GNU_FORMAT) as layer:
        while waiting:
            path = waiting.pop()
            if path in written or not path.is_file():
                continue
            written.add(path)
            entry = layer.gettarinfo(path)
            if path.is_symlink():
                entry.linkname = str(path.resolve())
                waiting.append(path.resolve())
            with path.open("rb") as content:
                layer.addfile(entry, content if entry.isreg() else None)
    print(SITE)


def write_wheel(name: str, to: Path, libraries: set[Path]) -> list[str]:
    """Return the names of the packages that it needs."""
    found = importlib.metadata.distribution(name)
    needs = [re.split(r"[^\w.-]", line)[0] for line in found.requires or [] if ";" not in line]
    stem = f"{name.lower().replace('-', '_')}-{found.version}"
    tops = {path.parts[0] for path in found.files or []} or {name}
    tops = {top for top in tops if not top.endswith("-info") and top not in ("..", "__pycache__")}
    files = {f"{name}/lib/{path.name}": path for path in libraries}
    for top in tops:
        for path in (
            files_below(SITE / top, {"include", "tests", "__pycache__"}) if (SITE / top).is_dir() else [SITE / top]
        ):
            if path.is_file():
                files.setdefault(str(path.relative_to(SITE)), path)
    with zipfile.ZipFile(to / f"{stem}-py3-none-any.whl", "w", strict_timestamps=False) as wheel:
        for inside, path in files.items():
            wheel.write(path, inside)
        lines = [
            "Metadata-Version: 2.1",
            f"Name: {name}",
            f"Version: {found.version}",
            *(f"Requires-Dist: {need}" for need in needs),
        ]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        if entry_points := found.read_text("entry_points.txt"):
            wheel.writestr(f"{stem}.dist-info/entry_points.txt", entry_points)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f'"{inside}",,\n' for inside in wheel.namelist()))
    return needs


def write_wheels(to: Path, package: str) -> None:
    # conda keeps beside Python the libraries that a wheel has in torch/lib.
    libraries = {path for path in loaded_libraries() if path.parent == Path(sys.prefix, "lib")}
    names = [package]
    for name in names:
        names += [need for need in write_wheel(name, to, libraries if name == "torch" else set()) if need not in names]


if __name__ == "__main__":
    if sys.argv[1] == "layer":
        write_layer(Path(sys.argv[2]))
    else:
        write_wheels(Path(sys.argv[2]), sys.argv[3])
