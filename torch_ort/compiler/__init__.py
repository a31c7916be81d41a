"""What C++ calls when its caches miss: it turns recorded ops into ORT sessions."""

from .diagnose import diagnose
from .program import compile_program
from .rule import compile_rule, parameter_kinds

__all__ = ["compile_program", "compile_rule", "diagnose", "parameter_kinds"]
