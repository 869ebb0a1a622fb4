"""Phase retrieval with a reference, and template-free tile averaging.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so that neither torch nor Qt
loads with the package.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
