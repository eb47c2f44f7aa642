"""From a spec such as "opencl:0,schedule=gpu" to a device, or to the reason why there is none."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Sequence

from accel_sdk.errors import ArgumentError, DeviceError, Error, UsageError
from accel_sdk.protocols import CONTRACT, Backend, DeviceInfo, Driver
from accel_sdk.runtime.backends import install, plugins, tuning
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.memory import dlpack, exchange

_SPEC = re.compile(r"([a-z_][\w-]*)(?::(\d{1,9}))?((?:,[a-z_]\w*=[\w.+-]+)*)", re.ASCII)
_FORKED = (
    "its driver was loaded before this process was forked, and cannot be used here: "
    'start workers with multiprocessing.get_context("spawn")'
)

_lock = threading.RLock()
_probed: dict[str, tuple[Backend, Sequence[DeviceInfo] | str]] = {}
_devices: dict[str, Device] = {}
_defaults: dict[str | None, Device] = {}


def _backends() -> dict[str, Backend]:
    found: dict[str, Backend] = {}
    owners: dict[str, str] = {}
    for plugin, backend in plugins.collect("accel_backends"):
        name, contract = getattr(backend, "name", plugin), getattr(backend, "contract", None)
        if contract != CONTRACT:
            plugins.problems[name] = (
                f"the plugin was written for version {contract} of the driver contract, and this "
                f"accel-sdk has version {CONTRACT}: install matching versions"
            )
        elif name in found:
            plugins.problems[f"{name} ({plugin})"] = (
                f"the plugin {owners[name]} already has a backend of this name: uninstall one"
            )
        else:
            found[name], owners[name] = backend, plugin
    return found


def _probe(backend: Backend) -> Sequence[DeviceInfo] | str:
    """The backend's devices, or why it has none."""
    with _lock:
        if backend.name not in _probed:
            try:
                found = tuple(backend.probe()) or "it found no device"
            except Exception as error:
                found = str(error) if isinstance(error, Error) else plugins.explain(error)
            _probed[backend.name] = backend, found
        return _probed[backend.name][1]


def _device(backend: Backend, index: int, info: DeviceInfo, options: dict[str, str]) -> Device:
    spec = ",".join([f"{backend.name}:{index}", *(f"{k}={v}" for k, v in sorted(options.items()))])

    def opener() -> Driver:
        return tuning.tuned(backend.open(index, options), info)

    with _lock:
        if spec not in _devices or _devices[spec].closed:
            _devices[spec] = Device(spec, backend.name, info, opener)
        return _devices[spec]


def devices() -> list[Device]:
    """Every usable device, the best first. None is opened until it is used."""
    found = [
        _device(backend, index, info, {})
        for backend in _backends().values()
        if not isinstance(infos := _probe(backend), str)
        for index, info in enumerate(infos)
    ]
    return sorted(found, key=lambda device: (device.info.kind != "gpu", -device.info.priority))


def unavailable() -> dict[str, str]:
    """Maps the name of each backend or plugin that cannot be used to the cause and the remedy."""
    backends = _backends()
    absent = {name: _why_absent(name) for name in install.PLUGINS if name not in backends}
    failed = {name: why for name, each in backends.items() if isinstance(why := _probe(each), str)}
    return absent | plugins.problems | failed


def _why_absent(name: str) -> str:
    if name in plugins.problems:
        return plugins.problems[name]
    if name in install.PLUGINS:
        return f"its plugin is not installed: {install.install_command(name)}"
    return f"no installed plugin has such a backend; there are: {', '.join(_backends()) or 'none'}"


def parse(spec: str) -> tuple[str, int, dict[str, str]]:
    match = _SPEC.fullmatch(re.sub(r"\s*([:,=])\s*", r"\1", spec.strip().lower()))
    if match is None:
        raise UsageError(
            f"{spec!r} is not a device spec: write BACKEND[:INDEX][,OPTION=VALUE...], "
            "and see `accel devices`"
        )
    pairs = [option.split("=") for option in match[3].split(",")[1:]]
    if len(options := dict(pairs)) < len(pairs):
        raise UsageError(f"the device spec {spec!r} gives an option twice")
    return match[1], int(match[2] or 0), options


def device(spec: Device | str | None = None) -> Device:
    """Opens a device, and returns it.

    `spec` is `BACKEND[:INDEX][,OPTION=VALUE...]`, such as "cpu", "cuda:1" or
    "opencl:0,schedule=gpu", or a Device, which is returned as it is. The default is
    `$ACCEL_DEVICE`, or else the best device. One that is asked for by name is never replaced by
    another: a `DeviceError` says why it cannot be opened.
    """
    if isinstance(spec, Device):
        return spec
    if spec is None and not (spec := os.environ.get("ACCEL_DEVICE", "").strip()):
        if not (usable := devices()):
            reasons = "".join(f"\n  {name}: {why}" for name, why in unavailable().items())
            raise DeviceError(f"there is no usable device{reasons}")
        return usable[0].open()
    if not isinstance(spec, str):
        raise ArgumentError(f"expected a Device or a spec string, not {spec!r}")
    name, index, options = parse(spec)
    backend = _backends().get(name)
    infos = _why_absent(name) if backend is None else _probe(backend)
    if backend is None or isinstance(infos, str):
        raise DeviceError(f"cannot open {spec!r}: {infos}")
    if index >= len(infos):
        present = ", ".join(f"{name}:{n} ({info.name})" for n, info in enumerate(infos))
        raise DeviceError(f"cannot open {spec!r}: there is only {present}")
    return _device(backend, index, infos[index], options).open()


def default() -> Device:
    """Like `device()`, but it looks again only when `$ACCEL_DEVICE` has changed."""
    found = _defaults.get(spec := os.environ.get("ACCEL_DEVICE"))
    if found is None or found.closed:
        found = _defaults[spec] = device()
    return found


def device_for(tensor: object) -> Device:
    """The device in whose memory another library's array is, or with None the default."""
    if tensor is None:
        return default()
    place = dlpack.dlpack_device(tensor)
    for each in (each for each in devices() if each.info.kind == "gpu"):
        if place is None:  # only the driver can tell whose memory an address is in
            with contextlib.suppress(dlpack.SharingError):
                exchange.share(each, tensor, None)
                return each
        elif place == exchange.dlpack_device(each):
            return each
    where = f"DLPack's device {place}" if place else "a GPU"
    raise DeviceError(
        f"this {type(tensor).__name__} is on {where}, which no installed backend reaches: "
        "see `accel devices`, or copy it with device.array(...)"
    )


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _defaults.clear()
    for name, (backend, infos) in _probed.items():
        if not isinstance(infos, str) and not all(info.survives_fork for info in infos):
            _probed[name] = backend, _FORKED
    for inherited in _devices.values():
        inherited.forked(_FORKED)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
