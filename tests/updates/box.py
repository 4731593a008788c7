"""An agent's decisions about its config, with the file and the stored state, but no processes."""

import orjson
import yaml

from falconet.errors import ConfigError
from falconet.supervisor.updates import plans, undone
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.documents import at, merge_patch
from falconet.supervisor.updates.drawing import shapes_in
from falconet.supervisor.updates.page_edits import PageMessage, ShapeEdit, version_of
from falconet.supervisor.updates.request import ConfigMessage
from falconet.supervisor.updates.storage import StoredState


class Box:
    def __init__(self, folder, config):
        self.file, self.written, self.told = folder / "c.yaml", config, {}
        self.write({})
        self.restart(StoredState())

    @property
    def cameras(self):
        return self.now.desired.config.cameras

    def write(self, patch):
        self.written = merge_patch(self.written, patch)
        self.file.write_text(yaml.safe_dump(self.written))

    def restart(self, state=None):
        if state is None:
            data = orjson.loads(orjson.dumps(StoredState(self.now.history).as_data()))
            state = StoredState.from_data(data)
        local = LocalConfig.read(self.file)
        history = plans.history_at_start(local, state.history)
        try:
            self.now = plans.for_current_revision(local, history)
        except ConfigError:
            self.now = plans.for_failed_revision(local, history)
        self.told = undone.describe(state.history, self.now) if state.history.highest else {}

    def fail(self):
        before = self.now.history
        self.now = plans.for_failed_revision(self.now.local, before)
        self.told = undone.describe(before, self.now)

    def reload(self):
        before = self.now.history
        self.ask("reload")
        self.told = undone.describe(before, self.now)

    def edit_file(self, patch, then="reload"):
        self.write(patch)
        getattr(self, then)()

    def ask(self, action, **fields):
        self.now = plans.for_request(action, ConfigMessage(id="r", **fields), self.now)

    def patch(self, config):
        self.ask("patch", config=config)

    def shape_edit(self, kind, old, name, camera="yard", **keys):
        """As a page sends it that has seen the running config."""
        shape = at(shapes_in(self.now.desired.plain, camera, kind), old or "")
        fields = {"kind": kind, "old": old, "name": name, "keys": keys}
        version = version_of(shape) if old else None
        return ShapeEdit.model_validate_json(orjson.dumps(fields | {"version": version}))

    def apply(self, *edits, camera="yard"):
        message = PageMessage(id="page", camera=camera, edits=edits)
        self.now = plans.for_request("web_patch", message, self.now)

    def draw(self, kind, old, name, camera="yard", **keys):
        self.apply(self.shape_edit(kind, old, name, camera, **keys), camera=camera)
