"""Where edgetpu_compiler can still be had, now that Coral's apt repository is closed.

The address and the checksum are those that other projects publish. Neither has been tried here.
"""

import json
import shlex

from edgeopt.targets.package import INSTALL, Package

PROGRAM = "edgetpu_compiler"
_FOLDER = "edgetpu_compiler_bin"
_UNPACKED = f"usr/bin/{_FOLDER}"

_ELSEWHERE = f"""\
In a container, with Docker (on Windows, WSL can run `{INSTALL}` too). Build it once:
  {INSTALL} --recipe container | docker build --platform linux/amd64 -t {PROGRAM} -
Then put these words in front of the {PROGRAM} command that edgeopt prints:
  docker run --rm --platform linux/amd64 -v "${{PWD}}:/work"
Or upload the int8 file to a hosted notebook, such as Colab, and run the cell that this prints:
  {INSTALL} --recipe notebook"""


def _start(folder: str) -> list[str]:
    """Google's own script does the same, but breaks on a path with a space."""
    return [f"{folder}/ld-linux-x86-64.so.2", "--library-path", folder, f"{folder}/{PROGRAM}"]


def _container(package: Package) -> str:
    return f"""\
# {package.whose}
FROM debian:bookworm-slim
WORKDIR /opt
ADD {package.url} compiler.tar.gz
RUN {_unpacking(package)}
WORKDIR /work
ENTRYPOINT {json.dumps(_start(f"/opt/{_UNPACKED}"))}
"""


def _notebook(package: Package) -> str:
    return f"""\
%%bash
# {package.whose}
set -e
curl -fsSLo compiler.tar.gz {package.url}
{_unpacking(package)} || exit 1
for model in *_int8.tflite; do
  {shlex.join(_start(_UNPACKED))} -s "./$model"
done
"""


def _unpacking(package: Package) -> str:
    return f'echo "{package.sha256}  compiler.tar.gz" | sha256sum -c && tar -xzf compiler.tar.gz'


PACKAGE = Package(
    url="https://github.com/ultralytics/assets/releases/download/v0.0.0/"
    "edgetpu-compiler_16.0_amd64.tar.gz",
    sha256="f9a97adbf2ff621d24a91721191264f2abc3c1db31e63d9a266d988f907269ce",
    whose="This is Ultralytics' copy of Google's closed Edge TPU compiler 16.0, not a download "
    "from Google.",
    folder=_FOLDER,
    start=_start,
    banner="Edge TPU Compiler version",
    platform=("Linux", "x86_64"),
    platform_name="x86-64 Linux",
    recipes={"container": _container, "notebook": _notebook},
    elsewhere=_ELSEWHERE,
)
