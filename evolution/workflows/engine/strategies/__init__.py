"""The registry of search strategies. Each must pass tests/workflows/engine/test_strategies.py."""

from typing import Any

from evolution.core.settings.evolution import Search, StrategyName
from evolution.workflows.engine.strategies.auto import Auto
from evolution.workflows.engine.strategies.base import Strategy
from evolution.workflows.engine.strategies.classic import Classic

STRATEGIES: dict[StrategyName, Strategy[Any]] = {"auto": Auto(), "classic": Classic()}


def strategy_for(search: Search) -> Strategy[Any]:
    return STRATEGIES[search.strategy]
