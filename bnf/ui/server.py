"""Construction and launch of the Gradio app."""

import json
import os
import signal

import gradio as gr
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bnf import limits
from bnf.errors import InputError
from bnf.study.design import load_design
from bnf.study.flow import Study
from bnf.ui import about, api, cancellation, owner_panel, process, queues, theme
from bnf.ui.components import (
    FILE_TTL_SECONDS,
    PRIVATE_EVENT,
    Updates,
    add_static_html,
    read_resource,
    read_script,
    ui_macros,
)
from bnf.ui.services import Services, Settings
from bnf.ui.study import StudyPage
from bnf.ui.tabs import discover_tabs
from bnf.viz.story import render_host_notice
from bnf.viz.templating import macros

SCRIPTS = ("common.js", "spans.js", "kept_words.js", "connection.js", "queue.js", "results.js", "startup.js")
"""They run in this order, before Gradio's client."""
STUDY_TITLE = "Writing study"
LOADING_MESSAGE = "The models are starting."
FAILURE_MESSAGE = "Not every model could start."
STUDY_LOADING_MESSAGE = "The writing assistant is still starting. You can begin in the meantime."
STUDY_FAILURE_MESSAGE = "The writing assistant could not be started. Please tell the researcher."
ENDPOINT_CONCURRENCY = 256
"""The `max_concurrency` of both writing queues when the writer is an endpoint."""
RESERVED_THREADS = 40
"""For ratings and other events outside the queues, when every queue is full."""
MAX_QUEUED_EVENTS = 256
"""Across all concurrency groups. Gradio refuses further events with status 503."""
MAX_SESSIONS = 1000
"""Gradio keeps the state of each session, even after its page is closed."""
CLEANUP_INTERVAL_SECONDS = 600
"""How often Gradio deletes expired files."""


class _BodyLimitMiddleware(RequestBodyLimitMiddleware):
    """Limits the body size of all requests but uploads, which Gradio limits itself."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_upload = scope.get("path", "").endswith("/gradio_api/upload")
        await (self.app if is_upload else super().__call__)(scope, receive, send)


def _disable_proxy_buffering(app: ASGIApp) -> ASGIApp:
    """Middleware that tells nginx to forward each message of an event stream at once."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_header(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type", "").startswith("text/event-stream"):
                    headers["X-Accel-Buffering"] = "no"
            await send(message)

        await app(scope, receive, send_with_header)

    return handle_request


def _add_loading_status(app: gr.Blocks, services: Services) -> None:
    """Add a status line that polls the models, and is hidden once all have loaded."""
    status, timer = add_static_html("", elem_id="loading"), gr.Timer(1)

    def report_status() -> Updates:
        if all(model.value for model in services.models):
            return {status: gr.update(visible=False), timer: gr.Timer(active=False)}
        is_done = all(model.value or model.error for model in services.models)
        if services.settings.study:
            # The models' names would tell participants what is being studied.
            lines = [STUDY_FAILURE_MESSAGE if is_done else STUDY_LOADING_MESSAGE]
        else:
            lines = [FAILURE_MESSAGE if is_done else LOADING_MESSAGE, *(model.status for model in services.models)]
        return {status: macros.render_block(*map(macros.render_note, lines)), timer: gr.Timer(active=not is_done)}

    gr.on([app.load, timer.tick], report_status, None, [status, timer], queue=False, **PRIVATE_EVENT)


def _add_tabs(app: gr.Blocks, services: Services) -> None:
    add_static_html(read_resource("theme/header.html"), elem_id="header")
    _add_loading_status(app, services)
    tabs = discover_tabs()
    with gr.Tabs(overflow_behavior="wrap", elem_id="tabs") as tab_bar:
        for tab in tabs:
            with gr.Tab(tab.label, id=tab.name):
                tab.build(services)
        with gr.Tab("About", id="about"):
            about.add_about()
    names = json.dumps([*(tab.name for tab in tabs), "about"])
    selected = app.load(None, None, tab_bar, js=f"() => window.bnfStartup.selectInitialTab({names})", **PRIVATE_EVENT)
    selected.then(None, js="() => window.bnfStartup.markLoaded()", **PRIVATE_EVENT)
    api.add_endpoints(services)


def build_app(services: Services) -> gr.Blocks:
    """Build the tabs, or only the study page, which does not reveal the study's subject."""
    design = load_design(services.settings.study or "default")
    study = Study(design, services.store) if services.settings.study else None
    title = STUDY_TITLE if study else "Back-N-Forth"
    with gr.Blocks(
        title=title, analytics_enabled=False, delete_cache=(CLEANUP_INTERVAL_SECONDS, FILE_TTL_SECONDS)
    ) as app:
        # With a `space_id`, the page adds a header that names the Space, and contacts the Hub and Google Fonts.
        app.space_id = None
        if study:
            add_static_html(ui_macros.render_study_name(title))
            if host := services.settings.writer_host:
                add_static_html(render_host_notice(host))
            _add_loading_status(app, services)
            StudyPage(app, services, study)
        else:
            _add_tabs(app, services)
        if password := os.environ.get("BNF_RESULTS_PASSWORD"):
            owner_panel.add_owner_panel(services.store, design.name, password, study)
    return app


def launch(app: gr.Blocks, host: str | None, port: int | None) -> None:
    """Start the server. It binds to loopback unless `host` or `GRADIO_SERVER_NAME`, which a Space sets, is given."""
    routes = [cancellation.CANCEL_ROUTE]
    if app.title != STUDY_TITLE:  # The manual would unblind participants.
        routes.append(about.MANUAL_ROUTE)
    try:
        app.queue(status_update_rate=1, max_size=MAX_QUEUED_EVENTS, default_concurrency_limit=None).launch(
            server_name=host,
            server_port=port,
            theme=theme.build_theme(),
            css=theme.build_css(),
            head=str(ui_macros.render_scripts(map(read_script, SCRIPTS))),
            max_threads=sum(queue.max_concurrency + queue.max_pending for queue in queues.ALL) + RESERVED_THREADS,
            max_file_size=limits.MAX_IMAGE_BYTES,
            app_kwargs={
                "middleware": [
                    Middleware(_BodyLimitMiddleware, limits.MAX_REQUEST_BYTES),
                    Middleware(_disable_proxy_buffering),
                    Middleware(cancellation.cancel_abandoned_events),
                ],
                "routes": routes,
            },
            state_session_capacity=MAX_SESSIONS,
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            pwa=False,
            prevent_thread_lock=True,
            # Otherwise Gradio exits if its self-check takes over 3 seconds, as when many pages reconnect at a restart.
            _frontend=False,
        )
    except OSError as error:
        raise InputError(f"Cannot listen on port {port or 7860}. Choose another with --port.") from error


def serve(settings: Settings, host: str | None, port: int | None) -> None:
    """Serve the app until Ctrl+C or SIGTERM. The models load in the background after the server starts."""
    process.limit_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A clean shutdown uploads the last log rows.
    process.configure_zero_gpu()
    if settings.writer_host:
        queues.SENTENCES.max_concurrency = queues.STORIES.max_concurrency = ENDPOINT_CONCURRENCY
    services = Services(settings)
    app = build_app(services)
    launch(app, host, port)
    print(f"Logs are kept in {services.store.folder}" if services.store.durable else "No logs are kept.", flush=True)
    services.load_in_background()
    app.block_thread()
    cancellation.cancel_all_events()
    services.store.close()
