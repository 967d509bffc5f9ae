"""A build hook that stops an install on the wrong Python with the remedy, which pip's own refusal lacks."""

import sys
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface


class CheckPython(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        wanted = Path(self.root, ".python-version").read_text().strip()
        if not sys.version.startswith(f"{wanted}."):
            sys.exit(
                f"Obligor needs Python {wanted}, and this is {sys.version.split()[0]}. Install {wanted} with "
                f"'uv python install {wanted}' or from https://www.python.org/downloads/. Then run "
                f"'python{wanted} -m venv .venv', and repeat this install with .venv/bin/pip."
            )
        metadata["classifiers"] = [f"Programming Language :: Python :: {wanted}"]
