"""List the installed components, and any plugin that failed to load."""

import argparse
import inspect

import subjmap
from subjmap.cli.shared import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(args: argparse.Namespace) -> Result:
    from subjmap.components.kinds import KINDS

    registry = subjmap.Registry()
    components = [
        {
            "kind": registration.kind,
            "name": registration.name,
            "provider": registration.provider,
            "description": (inspect.getdoc(registration.factory) or "").partition("\n")[0],
        }
        for registration in registry.registrations
    ]
    lines = []
    for provider in dict.fromkeys(each["provider"] for each in components):
        lines.append(provider)
        for kind in KINDS:
            provided = [c for c in components if (c["provider"], c["kind"]) == (provider, kind)]
            lines += [f"  --{kind.replace('_', '-')}"] if provided else []
            lines += [f"    {each['name']:16} {each['description']}" for each in provided]
    lines += [
        f"{provider} failed to load: {reason}" for provider, reason in registry.failures.items()
    ]
    return Result({"components": components, "failures": registry.failures}, "\n".join(lines))
