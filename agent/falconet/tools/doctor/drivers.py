"""Checks of each driver: its interpreter, its probe, and the checks that its backend declares."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from falconet.config.schema import Config
from falconet.devices.inventory import survey
from falconet.devices.names import AUTO, kinds_in
from falconet.devices.survey import Survey
from falconet.environments.environment import (
    BackendEnvironment,
    launch_of,
    manifests_of,
    own_backends,
)
from falconet.environments.interpreter import OLDEST, Interpreter, dotted, examine
from falconet.environments.recipes import all_recipes, missing_package
from falconet.environments.records import environments, read_record
from falconet.errors import ConfigError, InferenceError, WorkerError
from falconet.workers.process import start_worker
from falconet_drivers.backends import backend_class, is_plugin
from falconet_drivers.checks import CheckContext, Finding, FixCommands
from falconet_drivers.inventory import PROBE_SECONDS, ProbeResult
from falconet_drivers.manifest import Manifest


async def check_drivers(
    config: Config, fixes: FixCommands, known: Survey | None = None
) -> tuple[list[Finding], Survey]:
    """With `known`, no device is probed."""
    drivers = config.sdk_drivers()
    pythons = dict(zip(drivers, await asyncio.gather(*map(_interpreter, drivers)), strict=True))
    startable = [driver for driver in drivers if isinstance(pythons[driver], Interpreter)]
    found = known or await survey(startable + config.server_drivers())
    manifests, _ = await asyncio.to_thread(manifests_of, [*own_backends(), *startable])
    recipes, _ = await asyncio.to_thread(all_recipes, startable)

    named = [name for model in config.models.values() for name in model.devices + model.fallback]
    declared = [kind for manifest in manifests.values() for kind in manifest.kinds]
    kinds = kinds_in([name for name in named if name != AUTO], declared)
    kinds |= {device.kind for device in found.devices}
    checks = _DriverChecks(config, fixes, manifests, list(recipes), sorted(kinds))

    backends = {driver.backend for driver in drivers}
    without_driver = [own for own in own_backends() if own.backend not in backends]
    reports = await asyncio.gather(
        *(checks.of_driver(d, pythons[d], found.probes.get(d.name)) for d in drivers),
        *(checks.of_backend(own, None) for own in without_driver),
    )
    findings = [*checks.of_folders(), *(finding for report in reports for finding in report)]
    if all(driver.is_optional and not found.is_installed(driver) for driver in drivers):
        fix = fixes.pip("install", "openvino", "onnxruntime")
        findings.append(Finding("fault", "agent", "no SDK is installed", fix))
    return list(dict.fromkeys(findings)), found  # two drivers of one backend may say the same


async def _interpreter(driver: BackendEnvironment) -> Interpreter | str:
    """A string says why the driver cannot start."""
    try:
        launch = await launch_of(driver)
        python = await examine(launch.python, launch.env)
    except WorkerError as error:
        return str(error)
    if python.version < OLDEST:
        return f"Python {dotted(python.version)} is too old; it must be {dotted(OLDEST)} or later"
    return python


@dataclass(frozen=True)
class _DriverChecks:
    config: Config
    fixes: FixCommands
    manifests: dict[BackendEnvironment, Manifest]
    recipes: Sequence[str]
    kinds: Sequence[str]

    async def of_driver(
        self, driver: BackendEnvironment, python: Interpreter | str, probe: ProbeResult | None
    ) -> list[Finding]:
        subject = f"driver {driver.name}"
        if isinstance(python, str) or probe is None:
            return [Finding("fault", subject, str(python), self._repair(driver))]
        if driver.is_optional and driver not in self.manifests:
            text = f"the {driver.backend} backend cannot be loaded: {probe.error}"
            return [Finding("warning", f"backend {driver.name}", text, self._plugin_fix(driver))]
        findings = await self.of_backend(driver, probe if probe.installed else None)
        has_fault = any(f.subject == subject and f.status == "fault" for f in findings)
        if has_fault or not probe.installed:
            return findings
        if probe.error:
            return [self._failure(driver, python, probe.error), *findings]
        text = f"{driver.backend} {probe.version} on Python {dotted(python.version)}"
        return [Finding("ok", subject, text), *findings]

    async def of_backend(
        self, driver: BackendEnvironment, probe: ProbeResult | None
    ) -> list[Finding]:
        """Runs the backend's own checks. `probe` is None for a backend without its SDK."""
        context = CheckContext(self.fixes, kinds=self.kinds)
        if probe:
            context = CheckContext(self.fixes, driver.name, probe.version, probe.error, self.kinds)
        if not is_plugin(driver.backend) and driver in own_backends():  # this saves a worker
            return list(backend_class(driver.backend).doctor_checks(context))
        request = {"op": "probe", "topic": "doctor", "context": asdict(context)}
        try:
            async with start_worker(driver) as worker:
                reply = await worker.request(request, PROBE_SECONDS)
            return [Finding(**finding) for finding in reply["findings"]]
        except (InferenceError, WorkerError) as error:
            if probe and probe.error:  # the same cause, which is reported for the probe
                return []
            text = f"its checks failed: {error}"
            return [Finding("warning", f"backend {driver.backend}", text, self._plugin_fix(driver))]

    def of_folders(self) -> Iterator[Finding]:
        """Installed environments that the service ignores."""
        for folder in environments(self.config.agent.state_dir):
            try:
                read_record(folder)
            except ConfigError as error:
                fix = _set_aside(folder)
                if folder.name in self.recipes:
                    fix += f" && {self.fixes.install(folder.name)}"
                yield Finding("warning", f"folder {folder.name}", f"{error}; it is ignored", fix)

    def _failure(self, driver: BackendEnvironment, python: Interpreter, error: str) -> Finding:
        fix = self._repair(driver)
        if f"signal {signal.SIGILL.value} " in error:
            error = f"its SDK is built for another CPU: {error}"
        if package := missing_package(error):
            fix = f"sudo apt install {package}"
        elif not python.has_module("numpy"):
            fix = self.fixes.pip("install", "numpy", python=python.program)
        return Finding("fault", f"driver {driver.name}", error, fix)

    def _repair(self, driver: BackendEnvironment) -> str:
        """The fix for a fault that has no more specific one."""
        if driver.name in self.config.drivers:
            return self.fixes.edit(f"correct the python, sdk or env of drivers.{driver.name}")
        manifest = self.manifests.get(driver)
        if not driver.python and manifest and (package := manifest.sdk_package):
            return self.fixes.pip("install", "--reinstall-package", package, package)
        if driver.name in self.recipes:
            return self.fixes.install(driver.name)
        if driver.python:
            return _set_aside(driver.python.parents[1])
        return f"{self.fixes.pip('list')}  # reinstall the SDK of {driver.backend}"

    def _plugin_fix(self, driver: BackendEnvironment) -> str:
        listing = self.fixes.pip("list", python=str(driver.python or sys.executable))
        return f"{listing}  # upgrade or uninstall the package that adds {driver.backend}"


def _set_aside(folder: Path) -> str:
    return shlex.join(["mv", str(folder), str(folder.with_name(f".{folder.name}.aside"))])
