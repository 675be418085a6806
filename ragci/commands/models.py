"""Builds the model that `llm` names. All the models of a command share one log and one budget."""

from contextlib import ExitStack
from pathlib import Path

from ragci.commands.context import Context
from ragci.core.errors import InputError
from ragci.llm.costs import Budget
from ragci.llm.model import Account, Model
from ragci.llm.provider import Provider
from ragci.report.wording import count
from ragci.store.calls import CallLog

_accounts: dict[ExitStack, Account] = {}


def load_model(context: Context, name: str | None = None) -> Model:
    """Needs no key and imports no SDK until a call goes out. `name` stands in for `llm.model`."""
    node = context.settings.llm
    if name is not None and name != node.get("model"):
        node = node | {"model": name, "price": {"input": None, "output": None}}
    provider = context.build("llm", node)
    if not isinstance(provider, Provider):
        raise InputError(f"llm: {node['_target_']} must extend ragci.llm.provider.Provider.")
    context.cleanup.callback(provider.close)
    return Model(provider, _account(context, provider.settings.max_cost))


def _account(context: Context, max_cost: float | None) -> Account:
    if context.cleanup not in _accounts:
        log = CallLog(Path(context.settings.log.path))
        _accounts[context.cleanup] = Account(log, Budget(max_cost))
        context.cleanup.callback(_settle, context)
    return _accounts[context.cleanup]


def _settle(context: Context) -> None:
    account = _accounts.pop(context.cleanup)
    account.log.close()
    if account.made or account.reused:
        known = [cost for cost in account.made if cost is not None]
        cost = f" for ${sum(known):.4f}" if known else ""
        context.console.note(
            f"Made {count(len(account.made), 'model call')}{cost}, "
            f"and took {len(account.reused):,} from the log."
        )
