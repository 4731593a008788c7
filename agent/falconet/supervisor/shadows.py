"""Finds the shadows that cannot be compared with their model. Only loaded models tell."""

from collections.abc import Mapping

from falconet.config.schema import Config
from falconet.config.stages import kind_problem
from falconet.serving.deployment import Deployment


def wrong_kinds(config: Config, deployments: Mapping[str, Deployment]) -> dict[str, str]:
    """The reason, by the shadow's name."""
    kinds = {name: where.kind for name, d in deployments.items() for where in d.status.serving}
    return {
        name: problem
        for name, model in config.models.items()
        if name in kinds
        and (real := model.shadow_of) in kinds
        and (problem := kind_problem(name, kinds[name], real, kinds[real]))
    }
