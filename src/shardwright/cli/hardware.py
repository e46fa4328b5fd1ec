"""`shardwright hardware`."""

from dataclasses import asdict

import click

from shardwright.cli.terminal import json_option, print_json


@click.command()
@click.argument("name", required=False)
@json_option
def hardware(name: str | None, as_json: bool) -> None:
    """List the presets, or show NAME: v5e, v5e:2x4, v5p-128, h100:32x8 or a TOML file."""
    from shardwright.hardware.catalog import find_family, find_hardware, names_topology, presets
    from shardwright.report.hardware_summary import families_text, hardware_text

    if name is None:
        families = presets().values()
        if as_json:
            print_json({"presets": [family.model_dump(exclude_none=True) for family in families]})
        else:
            click.echo(families_text(families))
        return
    family = find_family(name)
    machine = find_hardware(name) if names_topology(name) else None
    if as_json:
        figures = asdict(machine) | {"device_count": machine.device_count} if machine else {}
        print_json({"name": family.name, **figures, "preset": family.model_dump(exclude_none=True)})
    else:
        click.echo(hardware_text(family, machine))
