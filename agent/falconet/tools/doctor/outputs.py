"""The files of the outputs. No webhook is contacted, as its receiver would act on a request."""

from collections.abc import Iterator

from falconet.config.schema import Config
from falconet.errors import ConfigError
from falconet.sinks.file import why_unwritable
from falconet.sinks.webhook.route import proxy_for, tls_context
from falconet_drivers.checks import Finding, FixCommands


def check_outputs(config: Config, fixes: FixCommands) -> Iterator[Finding]:
    for name, output in config.outputs.items():
        subject = f"output {name}"
        if output.file and (cause := why_unwritable(output.file)):
            text = f"{cause}; the systemd unit needs ReadWritePaths outside /var/lib/falconet"
            yield Finding("fault", subject, text, fixes.edit(f"correct outputs.{name}.file"))
        elif output.file:
            yield Finding("ok", subject, f"{output.file} can be written")
        elif output.webhook:
            try:
                tls_context(name, output)
                proxy_for(output.webhook)
            except ConfigError as error:
                fix = fixes.edit(f"correct outputs.{name}.tls, or the proxy's variable")
                yield Finding("fault", subject, str(error), fix)
