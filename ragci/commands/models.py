"""Builds the model that `llm` names. All the models of a command share one log and one budget."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ragci.commands.context import Context
from ragci.contract import Answer, Chunk
from ragci.core.errors import InputError
from ragci.report.view import Block
from ragci.report.wording import count

if TYPE_CHECKING:
    from ragci.llm.model import Account, Model


def load_model(context: Context, name: str | None = None) -> "Model":
    """Needs no key and imports no SDK until a call goes out. `name` stands in for `llm.model`."""
    from ragci.llm.costs import Budget, SharedBudget
    from ragci.llm.model import Account, Model
    from ragci.llm.provider import Provider
    from ragci.store.calls import CallLog

    node = context.settings.llm
    if name is not None and name != node.get("model"):
        node = node | {"model": name, "price": {"input": None, "output": None}}
    provider = context.build("llm", node)
    if not isinstance(provider, Provider):
        raise InputError(f"llm: {node['_target_']} must extend ragci.llm.provider.Provider.")
    context.cleanup.callback(provider.close)
    calls, cap = context.calls, provider.settings.max_cost
    if calls.account is None:
        budget = Budget(cap)
        if cap is not None and calls.ledger is not None:
            budget = SharedBudget(cap, calls.ledger, provider.settings.timeout)
        log = CallLog(Path(context.settings.log.path))
        calls.account = Account(log, budget, lambda: calls.run)
        context.cleanup.callback(_settle, context, calls.account)
    return Model(provider, calls.account)


def answers_by_model(context: Context) -> bool:
    adapter = context.settings.adapter
    is_builtin = adapter["_target_"] == "ragci.adapters.builtin.Builtin"
    return bool(is_builtin and adapter["query"].get("answer") == "model")


def answer_writer(context: Context) -> Callable[[str, list[Chunk]], Answer] | None:
    if not answers_by_model(context):
        return None
    from ragci.llm.answering import write_answer

    return partial(write_answer, load_model(context))


def calls_of_run(context: Context, run_id: str) -> list[Block]:
    """The calls that a run made or reused, for the HTML report."""
    if context.calls.account is None:
        return []
    from ragci.report.calls_view import call_entries
    from ragci.store.calls import CallFilter

    return call_entries(context.calls.account.log.calls(CallFilter(run=run_id)))


def _settle(context: Context, account: "Account") -> None:
    account.close()
    if account.made or account.reused:
        known = [cost for cost in account.made if cost is not None]
        cost = f" for ${sum(known):.4f}" if known else ""
        context.console.note(
            f"Made {count(len(account.made), 'model call')}{cost}, "
            f"and took {len(account.reused):,} from the log."
        )
