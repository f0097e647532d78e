"""Open Scaffold: a durable runtime for LLM-agent workflows."""

import logging

from open_scaffold.api import execute, resume, run, verify
from open_scaffold.domain.definitions import human
from open_scaffold.domain.definitions.phases import Phase, phase
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.definitions.tools import Tool, tool
from open_scaffold.domain.definitions.updates import append, assign
from open_scaffold.domain.definitions.work import Agent, Step, Subflow, agent, step, subflow
from open_scaffold.domain.definitions.workflows import Workflow, workflow
from open_scaffold.domain.errors import (
    AgentError,
    AlreadyAnswered,
    BudgetExceeded,
    CannotResume,
    ConfigError,
    DefinitionError,
    FormatError,
    InvalidAnswer,
    InvalidInput,
    ProviderError,
    RecordingNotFound,
    ScaffoldError,
    SessionBusy,
    SessionExists,
    SessionFinished,
    SessionNotFound,
    StateError,
    StepError,
    StoreError,
    ToolError,
    WaitTimeout,
    WorkflowError,
)
from open_scaffold.domain.events import Event
from open_scaffold.domain.graphs import Graph, graph
from open_scaffold.domain.messages import Image, Message, Prompt, StreamChunk, Text
from open_scaffold.domain.questions import Approve, Deny, InputRequest
from open_scaffold.domain.results import AgentInfo, WorkflowResult
from open_scaffold.domain.session import SessionInfo, Status
from open_scaffold.domain.state import apply_patches, compute_state_at, produce
from open_scaffold.domain.usage import Budget, Usage
from open_scaffold.engine.context import Context, context
from open_scaffold.engine.effect import execute_workflow
from open_scaffold.engine.execution import Execution
from open_scaffold.engine.limits import Limit
from open_scaffold.engine.models import Mode
from open_scaffold.engine.observers import WorkflowObserver
from open_scaffold.engine.prices import Price
from open_scaffold.engine.runtime import Runtime
from open_scaffold.engine.sessions import Sessions
from open_scaffold.engine.verifying import VerifyReport
from open_scaffold.layers.bus import EventBusLive
from open_scaffold.layers.database import open_database
from open_scaffold.layers.memory import InMemoryEventStore
from open_scaffold.layers.runtime import open_runtime
from open_scaffold.layers.sql import EventStoreLive, ProviderRecorderLive, StateSnapshotStoreLive
from open_scaffold.providers.mcp_servers import mcp
from open_scaffold.services.bus import EventBus
from open_scaffold.services.clock import Clock
from open_scaffold.services.provider import Provider
from open_scaffold.services.recorder import ProviderRecorder
from open_scaffold.services.store import EventStore, StateSnapshotStore

__all__ = [
    "Agent",
    "AgentError",
    "AgentInfo",
    "AlreadyAnswered",
    "Approve",
    "Budget",
    "BudgetExceeded",
    "CannotResume",
    "Clock",
    "ConfigError",
    "Context",
    "DefinitionError",
    "Deny",
    "Event",
    "EventBus",
    "EventBusLive",
    "EventStore",
    "EventStoreLive",
    "Execution",
    "FormatError",
    "Graph",
    "Image",
    "InMemoryEventStore",
    "InputRequest",
    "InvalidAnswer",
    "InvalidInput",
    "Limit",
    "Message",
    "Mode",
    "Phase",
    "Price",
    "Prompt",
    "Provider",
    "ProviderError",
    "ProviderRecorder",
    "ProviderRecorderLive",
    "RecordingNotFound",
    "Retry",
    "Runtime",
    "ScaffoldError",
    "SessionBusy",
    "SessionExists",
    "SessionFinished",
    "SessionInfo",
    "SessionNotFound",
    "Sessions",
    "StateError",
    "StateSnapshotStore",
    "StateSnapshotStoreLive",
    "Status",
    "Step",
    "StepError",
    "StoreError",
    "StreamChunk",
    "Subflow",
    "Text",
    "Tool",
    "ToolError",
    "Usage",
    "VerifyReport",
    "WaitTimeout",
    "Workflow",
    "WorkflowError",
    "WorkflowObserver",
    "WorkflowResult",
    "agent",
    "append",
    "apply_patches",
    "assign",
    "compute_state_at",
    "context",
    "execute",
    "execute_workflow",
    "graph",
    "human",
    "mcp",
    "open_database",
    "open_runtime",
    "phase",
    "produce",
    "resume",
    "run",
    "step",
    "subflow",
    "tool",
    "verify",
    "workflow",
]

logging.getLogger("open_scaffold").addHandler(logging.NullHandler())
