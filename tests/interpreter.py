"""Triton's interpreter, without work that changes none of its results."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

from outside import need_triton


@contextmanager
def quickened():
    need_triton()
    from triton.runtime import interpreter

    builder, patch_language = interpreter.interpreter_builder, cache(interpreter._patch_lang)
    # It would repeat each sum of integers in 64 bits, for an assertion that only debugging makes.
    assert not builder.options.debug
    options = replace(builder.options, sanitize_overflow=False)

    def call(function, *arguments, **constants):
        """It would put its own functions in place of the language's again at every call."""
        patch_language(function.fn)
        return function.rewrite()(*arguments, **constants)

    def dot(builder, left, right, total, *_):
        """NumPy multiplies integers in a plain loop. So short a sum is exact in float32."""
        assert left.data.dtype == right.data.dtype == np.int8 and len(right.data) <= 1024
        product = left.data.astype(np.float32) @ right.data.astype(np.float32)
        return interpreter.TensorHandle(product.astype(np.int32) + total.data, total.dtype.scalar)

    with (
        mock.patch.object(builder, "options", options),
        mock.patch.object(interpreter.InterpretedFunction, "__call__", call),
        mock.patch.object(interpreter.InterpreterBuilder, "create_dot", dot),
    ):
        yield
