"""Many tables behind one lookup, with TorchRec's inputs and names.

TorchRec is imported only for a call that brings its types.
"""

from embq.torch._collection.configs import Route

__all__ = ["Route"]  # pickles name it here
