"""A project's tools and model, and the plan that each kind of run follows with them."""

from collections import OrderedDict
from collections.abc import Collection, Sequence

from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol.messages import DEFAULT_QUEUE, Limit
from stepwell_worker.plans.model.config import Models
from stepwell_worker.plans.model.conversations import Conversations
from stepwell_worker.plans.model.plan import ModelPlan
from stepwell_worker.plans.model.tool_calls import warn_of_refused_names
from stepwell_worker.plans.script import ScriptPlan
from stepwell_worker.plans.workflow.plan import Running, WorkflowPlan
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.execution import Executor
from stepwell_worker.steps.plan import Plan
from stepwell_worker.tools.registry import Registry


class ProjectToolkit:
    def __init__(self, registry: Registry, models: Models, guarded: Sequence[str] = ()) -> None:
        self.registry = registry
        self._models = models
        self._guarded = [compile_glob(pattern) for pattern in guarded]
        self._suspended: OrderedDict[str, Running] = OrderedDict()
        self._conversations = Conversations()
        for model in models:
            warn_of_refused_names(model, registry.offered)

    def tools_on(self, queue: str) -> list[str]:
        return [
            tool.name for tool in self.registry.offered if tool.queue == queue and not tool.limit
        ]

    def limits(self, queues: Collection[str]) -> list[Limit]:
        tools = [tool for tool in self.registry.offered if tool.queue in queues]
        models = [model.limit for model in self._models if DEFAULT_QUEUE in queues]
        return [tool.limit or Limit(f"tool:{tool.name}") for tool in tools] + models

    def is_guarded(self, path: str) -> bool:
        return any(glob.matches(path) for glob in self._guarded)

    def plan(self, claim: HeldClaim, executor: Executor) -> Plan:
        if claim.grant.workflow is not None:
            return WorkflowPlan(claim, self.registry, executor, self._suspended)
        if claim.grant.length is None:
            return ModelPlan(claim, self._models, self.registry, self._conversations)
        return ScriptPlan(claim, self.registry)
