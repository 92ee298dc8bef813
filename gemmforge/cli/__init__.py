"""The `gemmforge` command. Each verb is a module here, which is imported only when it is called."""

import importlib
import sys
from typing import Any

import click

from .. import __version__
from ..errors import BuildError, RecipeError

VERBS = ("new", "check", "explain", "doctor", "render", "build", "verify", "bench", "tune", "wheel")


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        return getattr(importlib.import_module(f".{cmd_name}", __package__), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RecipeError as error:
            click.echo(error, err=True)
            sys.exit(2)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            place = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{place}") from error
        except BuildError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__)
def main() -> None:
    """Build fused GEMM kernels from YAML recipes.

    Exit status: 0 done, 1 something failed, 2 a bad recipe or call.
    """
