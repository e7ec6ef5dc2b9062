"""Installs pixi from conda-forge into the folder given, on a machine that has only Python."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str) -> None:
    records = await solve(
        ["conda-forge"], ["pixi 0.69.*"], virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, show_progress=False)


asyncio.run(main(sys.argv[1]))
os._exit(0)  # rattler's worker threads can crash the interpreter's shutdown
