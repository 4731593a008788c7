"""Stands in for the Poplar SDK's gcipuinfo, after its manual: a snapshot, and every value a string."""

import ipu_machine


class gcipuinfo:
    def __init__(self):
        self._devices = []
        for number, ipu in enumerate(ipu_machine.settings()["ipus"]):
            device = {"id": str(number), "ipu error state": "no errors", "ipu power": "N/A"}
            if holder := ipu_machine.holder(ipu["key"]):
                device.update({"user process id": holder, "user executable": "python"})
            self._devices.append({**device, **ipu["attributes"]})

    def getDevices(self):
        return tuple(self._devices)
