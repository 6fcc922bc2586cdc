"""`hippofed serve` and `hippofed bundle`."""

from pathlib import Path
from typing import Annotated

import typer

from hippofed_model.errors import HippofedError


def serve(
    run: Annotated[Path, typer.Argument(help="A finished run's folder, or its model folder.")],
    bind: Annotated[str, typer.Option(help="Any address but loopback needs the three TLS files.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 50051,
    cert: Annotated[Path | None, typer.Option(help="The server's certificate, PEM.")] = None,
    key: Annotated[Path | None, typer.Option(help="Its private key, PEM.")] = None,
    client_ca: Annotated[Path | None, typer.Option(help="The authority that signs clients' certificates.")] = None,
    max_scan_mib: Annotated[int, typer.Option(min=1)] = 512,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda:N or mps.")] = "auto",
) -> None:
    """Offer diagnosis to this hospital's own systems over gRPC."""
    if any((cert, key, client_ca)) and not (cert and key and client_ca):
        raise HippofedError("TLS needs all of --cert, --key and --client-ca.")
    from hippofed_client.service import server

    tls = server.Tls(cert, key, client_ca) if cert and key and client_ca else None
    server.serve(run, bind, port, tls, device=device, max_scan_mib=max_scan_mib)


def bundle(
    plan: Annotated[Path, typer.Argument(metavar="PLAN")],
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("bundle"),
    atlas: Annotated[Path | None, typer.Option(help="A CerebrA atlas to include.", exists=True, dir_okay=False)] = None,
    wheels: Annotated[bool, typer.Option(help="Leave them out if the site has hippofed already.")] = True,
    source: Annotated[str | None, typer.Option(help="hippofed's clone or wheel; by default, this one's.")] = None,
) -> None:
    """Gather a plan's wheels, models and atlas for a machine with no internet."""
    from hippofed_client.bundle import make_bundle
    from hippofed_model.plans import load_plan

    make_bundle(load_plan(plan), out, wheels=wheels, source=source, atlas=atlas)
    print(f"Wrote {out}. Copy it to a machine of the same system and Python version, and in it run:")
    print("  sha256sum -c SHA256SUMS")
    if wheels:
        print("  pip install --no-index wheels/*.whl")
    if (out / "models").exists():
        print('  export HIPPOFED_MODELS="$PWD/models"')
