"""ORT's CUDA provider."""

from types import MappingProxyType

from .generic import Target


class Cuda(Target):
    providers = ("CUDA", "Cuda")
    # Unless told so, it rounds the factors of float32 products to 11 bits.
    options = MappingProxyType({"use_tf32": "0"})
