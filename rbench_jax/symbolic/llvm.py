"""The calls into LLVM: from IR to an object file or to PTX, and from an object file to memory."""

import functools
from typing import NamedTuple

import llvmlite.binding as binding

# The IR arrives with its constants folded and its common terms shared, so it needs no passes, and
# higher levels of code generation only take longer.
_LEVEL = 1

VERSION = ".".join(map(str, binding.llvm_version_info))


class Target(NamedTuple):
    """A processor, as LLVM names it."""

    triple: str
    cpu: str
    features: str


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    features = binding.get_host_cpu_features().flatten()
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def _machine(target: Target) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    family = binding.Target.from_triple(target.triple)
    # A JIT's default code model loads each constant's address first, which the small one spares.
    return family.create_target_machine(
        target.cpu, target.features, _LEVEL, reloc="pic", codemodel="small", jit=True
    )


def _parse(text: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    return binding.parse_assembly(header + text, binding.create_context())


def object_file(text: str, target: Target) -> bytes:
    """Compile a module."""
    machine = _machine(target)
    return machine.emit_object(_parse(text, machine))


def assembly(text: str, target: Target) -> str:
    """Compile a module to text, which for an NVIDIA target is PTX."""
    machine = _machine(target)
    return machine.emit_assembly(_parse(text, machine))


class Library:
    """An object file for the host, loaded for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        machine = _machine(host())
        # llvmlite's memory manager keeps code and constants in one block. LLVM's own may put them
        # further apart than the small code model reaches, and the process then aborts.
        self._engine = binding.create_mcjit_compiler(_parse("", machine), machine, use_lmm=True)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        """Where the function of that name begins."""
        return self._engine.get_function_address(function)
