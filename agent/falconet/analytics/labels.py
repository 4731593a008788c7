"""Finds labels in a camera's config that no model has. Such a zone would silently stay empty."""

from collections.abc import Iterator, Mapping, Sequence

from falconet.config.camera import CameraConfig
from falconet.spelling import suggest, unknown


def unknown_labels(camera: CameraConfig, known: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """`known` has the labels of each of the camera's models: none, if it has only class numbers."""
    wanted = [(key, entry.labels, entry.models) for key, entry in camera.detection_filters()]
    wanted += [(("rules", name), rule.labels, None) for name, rule in camera.rules.items()]
    for key, names, models in wanted:
        label_lists = [known[model] for model in models or known if model in known]
        if names and label_lists and all(label_lists):
            labels = [label for listed in label_lists for label in listed]
            for label in unknown(names, labels):
                yield f"{'.'.join(key)}: no model has {label!r}; {suggest(label, labels)}"


def unknown_answers(camera: CameraConfig, known: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """`known` has the labels of those later models that answer with labels, and not with text."""
    for name, rule in camera.rules.items():
        if (answer := rule.answer) and (labels := known.get(answer.model)):
            possible = {normalized(label) for label in labels}
            for word in answer.words:
                if normalized(word) not in possible:
                    hint = suggest(word, labels)
                    yield f"rules.{name}.answer: {answer.model} never answers {word!r}; {hint}"
                    break  # a long list would flood the log


def normalized(answer: object) -> str:
    """A number plate is read with or without its spaces and hyphens."""
    return "".join(str(answer).replace("-", " ").split()).casefold()
