"""Describe a saved map, or show how a recording is read."""

import argparse
import zipfile
from pathlib import Path

import subjmap
from subjmap.cli import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help=f"a saved map, {shared.RECORDING_HELP}")
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> shared.Result:
    if _is_map_file(args.file):
        fitted = subjmap.load(args.file)
        return shared.Result(fitted.facts(), fitted.summary())
    return shared.describe_recording(shared.read_recording(args.file, args))


def _is_map_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.npy" in archive.namelist()
    except OSError, zipfile.BadZipFile, NotImplementedError:
        return False  # The reader reports the cause.
