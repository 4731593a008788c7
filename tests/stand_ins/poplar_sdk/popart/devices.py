import enum

import ipu_machine

from . import errors

DeviceType = enum.Enum("DeviceType", "IpuModel Cpu Ipu OfflineIpu Sim")


class DeviceInfo:
    def __init__(self, key, kind, lock=None):
        self._key, self._lock, self._loaded = key, lock, None
        self.type = kind
        self.isAttached = True

    def detach(self):
        self.isAttached = False
        ipu_machine.record("detach", self._key)
        if self._lock:
            self._lock.close()


class DeviceManager:
    def tryAcquireDeviceById(self, id):
        keys = ipu_machine.present()
        if not 0 <= id < len(keys):
            raise errors.poplar_exception(f"no device with id {id}")
        errors._raise_any_fault(keys[id], "attach")
        lock = ipu_machine.attach(keys[id])
        return lock and DeviceInfo(keys[id], DeviceType.Ipu, lock)

    def createIpuModelDevice(self, options, /):
        if unknown := set(options) - {"numIPUs", "tilesPerIPU", "compileIPUCode", "ipuVersion"}:
            raise errors.popart_exception(f"unknown options for the IPU Model: {unknown}")
        return DeviceInfo("ipu:model", DeviceType.IpuModel)
