import threading
from contextlib import ExitStack, contextmanager

import pytest

from matdesign import Experiment
from matdesign.ui.serve.app import create_server, open_listener
from matdesign.ui.serve.handlers import RequestHandlers
from matdesign.ui.serve.run import ServedRun
from tests.browser import launch_browser
from tests.support import ROOT


@contextmanager
def run_server(directory):
    server = create_server(RequestHandlers(ServedRun.open(directory, "cpu")))
    with open_listener(0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def get_port():
    """Yield a function that serves a run directory until the module's tests end, and returns the port."""
    with ExitStack() as stack:
        ports = {}

        def ensure_server(directory):
            if directory not in ports:
                ports[directory] = stack.enter_context(run_server(directory))
            return ports[directory]

        yield ensure_server


@pytest.fixture(scope="session")
def get_run_directory(demo_run, tmp_path_factory):
    """Return a function that maps the name of a spec in configs/ to a run directory with a trained model."""
    directories = {"pervious": demo_run[0]}

    def ensure_run(name):
        if name not in directories:
            directories[name] = tmp_path_factory.mktemp(name)
            Experiment(ROOT / "configs" / f"{name}.yaml", out=directories[name]).update_stage("train")
        return directories[name]

    return ensure_run


@pytest.fixture(scope="module")
def open_run_page(get_port):
    """Yield a function that opens a run's page.

    At teardown, assert that no page raised an error, showed a dialog, or sent a request to another host.
    """
    with launch_browser() as browser:
        events = []

        def open_page(directory, width=1200):
            url = f"http://127.0.0.1:{get_port(directory)}/"
            page = browser.new_page(viewport={"width": width, "height": 900})
            page.on("pageerror", lambda error: events.append(error))
            page.on("dialog", lambda dialog: (events.append(dialog), dialog.dismiss()))
            page.on("request", lambda request: url in request.url or events.append(request.url))
            page.goto(url)
            page.wait_for_selector("body[aria-busy=false]")
            return page

        yield open_page
    assert not events
