"""The `serve` command."""

from contextlib import suppress
from pathlib import Path

from matdesign.ui.cli.terminal import print_message, print_warning
from matdesign.ui.serve.app import LOOPBACK_HOST, create_server, open_listener
from matdesign.ui.serve.handlers import RequestHandlers
from matdesign.ui.serve.run import ServedRun


def run_serve_command(directory: Path, port: int | None, device: str) -> None:
    """Serve a web page for trying mixes with the models in `directory`, on localhost, until interrupted."""
    handlers = RequestHandlers(ServedRun.open(directory, device))
    if warning := handlers.run.get_model(None).warning:
        print_warning(warning)
    with open_listener(port) as listener, suppress(KeyboardInterrupt):
        handlers.warm_up()
        print_message(f"Open http://{LOOPBACK_HOST}:{listener.getsockname()[1]}/ in a browser. Ctrl-C stops it.")
        create_server(handlers).run(sockets=[listener])
