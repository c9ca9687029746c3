"""The operators. Importing a module registers those in it."""

import importlib
import pkgutil

from vkviz_runtime.ops.operator import REGISTRY, Operator

__all__ = ["REGISTRY", "Operator"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
