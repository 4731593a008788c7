"""The families by name, and the matching of a model to one."""

from falconet.errors import UnusableModelError
from falconet.models.families.base import Family, Shapes
from falconet.models.families.classifier import Classifier
from falconet.models.families.detr import Detr
from falconet.models.families.fastestdet import FastestDet
from falconet.models.families.picodet import PicoDet
from falconet.models.ports import describe

FAMILIES: dict[str, type[Family]] = {
    "classifier": Classifier,
    "detr": Detr,
    "fastestdet": FastestDet,
    "picodet": PicoDet,
}


def identify(asked: str | None, outputs: Shapes, size: tuple[int, int]) -> tuple[str, int]:
    """The family's name and the number of classes, from the outputs of a real inference."""
    fits = {
        name: classes
        for name, family in FAMILIES.items()
        if (classes := family.count_classes(outputs, size))
    }
    if asked in fits or (asked is None and len(fits) == 1):
        name = asked or next(iter(fits))
        return name, fits[name]
    found = f"for a {size[0]}x{size[1]} picture the model gives {describe(outputs)}"
    if asked is None:
        choices = "; ".join(f"{name} expects {FAMILIES[name].expects}" for name in fits or FAMILIES)
        raise UnusableModelError(f"cannot tell the model's family: {found}; {choices}")
    hint = f"; it does fit {' and '.join(fits)}" if fits else ""
    raise UnusableModelError(f"family {asked} expects {FAMILIES[asked].expects}, but {found}{hint}")
