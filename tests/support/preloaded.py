"""What the fork server imports, once, for all of its children. Nothing else imports it."""

import gc
import importlib

for name in (
    "celery.worker.consumer",
    "httpcore",
    "kombu.transport.redis",
    "stepwell.cli",
    "stepwell.cli.output",
    "stepwell.client.clients",
    "stepwell.embedded",
    "stepwell.runtime.discovery",
    "stepwell.runtime.http_server",
    "stepwell.runtime.roles",
    "stepwell_api.app",
    "stepwell_worker.tools.builtin.file_tools",
    "stepwell_worker.celery.app",
    "stepwell_worker.celery.workers",
    "stepwell_worker.plans.project",
    "stepwell_worker.process.supervisor",
    "tests.support.forked",
):
    importlib.import_module(name)

# A child's first full collection would otherwise touch, and so copy, every page of all this.
gc.freeze()
