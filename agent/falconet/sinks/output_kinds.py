"""Builds the sink of each entry under `outputs`."""

from falconet.config.schema import Config
from falconet.sinks.file import FileSink
from falconet.sinks.output import OutputSink
from falconet.sinks.plugin import PluginSink
from falconet.sinks.webhook.folders import outbox_folder


def output_sink(config: Config, name: str, once: bool) -> OutputSink:
    output = config.outputs[name]
    if output.webhook:
        from falconet.sinks.webhook.sink import WebhookSink  # it loads aiohttp

        return WebhookSink(name, output, once, outbox_folder(config, name))
    return FileSink(name, output, once) if output.file else PluginSink(name, output, once)
