import enum

import ipu_machine

RecoveryAction = enum.Enum("RecoveryAction", "IPU_RESET LINK_RESET PARTITION_RESET FULL_RESET")

popart_exception = type("popart_exception", (Exception,), {})
popart_runtime_error = type("popart_runtime_error", (popart_exception,), {})
OutOfMemoryException = type("OutOfMemoryException", (popart_exception,), {})
poplar_exception = type("poplar_exception", (Exception,), {})
poplar_runtime_error = type("poplar_runtime_error", (poplar_exception,), {})
poplar_application_runtime_error = type(
    "poplar_application_runtime_error", (poplar_runtime_error,), {}
)
poplar_system_runtime_error = type("poplar_system_runtime_error", (poplar_runtime_error,), {})
_SYSTEM = (poplar_system_runtime_error,)
poplar_recoverable_runtime_error = type("poplar_recoverable_runtime_error", _SYSTEM, {})
poplar_unrecoverable_runtime_error = type("poplar_unrecoverable_runtime_error", _SYSTEM, {})
poplar_unknown_runtime_error = type("poplar_unknown_runtime_error", _SYSTEM, {})

_FAULTS = {
    "unrecoverable": poplar_unrecoverable_runtime_error,
    "unknown": poplar_unknown_runtime_error,
    "application": poplar_application_runtime_error,
    "memory": OutOfMemoryException,
}


def _raise_any_fault(key, at):
    fault = ipu_machine.take_fault(key, at)
    if fault in _FAULTS:
        raise _FAULTS[fault](f"injected {fault} fault")
    if fault:
        poplar_recoverable_runtime_error.recoveryAction = RecoveryAction[fault]  # on the class
        raise poplar_recoverable_runtime_error("injected recoverable fault")
