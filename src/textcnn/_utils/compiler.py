"""Numba's compiler, cut down to what kernels need. That shortens the first run on a machine.

Kernels use no closures, `with` blocks, array expressions or reference counts, so the passes for those are left out.
"""

import gc
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding
from numba import extending, types
from numba.core import ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass


def _extreme(beats: Callable[[Any, Any], bool]) -> Any:
    def of_two(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_types(types.unliteral(first), types.unliteral(second))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            compare = context.get_function(beats, types.boolean(kind, kind))
            return builder.select(compare(builder, values[::-1]), *values[::-1])

        return kind(kind, kind), emit

    return extending.intrinsic(of_two)


_DIRECT = {"min": _extreme(operator.lt), "max": _extreme(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _DirectBuiltins(FunctionPass):
    """Numba would compile `min` and `max` as functions of their own, once for each pair of types."""

    _name = "textcnn_direct_builtins"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                if isinstance(name := assignment.value, ir.Global):
                    name.value = _DIRECT.get(name.name, name.value)
        return True


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    _DirectBuiltins,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


def _pass_builder(features: str) -> Any:
    """For no processor in particular. Tuned for a recent one, LLVM unrolls the loops over a text's few tokens, which
    doubles both their code and their mispredicted branches.
    """
    options = binding.create_pipeline_tuning_options()
    options.loop_interleaving = False
    return binding.create_pass_builder(_machine(features), options)


@cache
def _machine(features: str) -> Any:
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine("generic", features)


class _Library(JITCodeLibrary):
    """Optimises in full once, when the kernel has all its parts, where Numba would do so three times."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes, builder = binding.create_new_module_pass_manager(), _pass_builder(self._codegen._tm_features)
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)

    def _optimize_final_module(self) -> None:
        builder = _pass_builder(self._codegen._tm_features)
        builder.getModulePassManager().run(self._final_module, builder)


class _PartLibrary(_Library):
    """Only ever linked into a kernel, so it needs no machine code of its own."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        pipeline = PassManager("nopython")
        for each in _PASSES:
            pipeline.add_pass(each)
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # Sweeping the compiler's many objects took a tenth of its time.
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class PartCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        # Numba files a compiled function under its entry point, so each needs some built-in of its own.
        self.state.targetctx.get_executable = lambda *_: [].append
        return super().compile_extra(function)
