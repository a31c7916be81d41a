"""What C++ calls when its caches miss: it turns recorded ops into ORT sessions."""

from .diagnose import diagnose
from .outline import compile_outline, parameter_kinds
from .plan import compile_plan, review

__all__ = ["compile_outline", "compile_plan", "diagnose", "parameter_kinds", "review"]
