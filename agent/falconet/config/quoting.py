"""Explains how YAML has changed an unquoted password, without showing any part of it.

YAML ends a value at ` #`, and inside `{…}` at a comma. It reads a leading `&` or `!` as markup. The
rest of the password is then lost, or becomes a key that an error message would quote.
"""

import re
from collections.abc import Sequence

import yaml

QUOTE_IT = "put the whole value in single quotes"
COMMA = f"inside {{…}} a comma ends a value; {QUOTE_IT}, or write a key and a colon after the comma"
COMMENT = f"YAML reads all from # on as a comment; {QUOTE_IT}, or write a space after the #"

_SECRET_KEYS = {
    "mqtt": ("password", "key_password"),
    "http": ("token", "metrics_token"),
    "servers": ("token", "key_password"),
}
_URL_KEYS = ("url", "substream", "source", "webhook")
_SECRET_VARIABLE = re.compile(r"pass|token|secret|key$", re.IGNORECASE)
_URL_ENDS_IN_SECRET = re.compile(
    r"(\w+://)?[^/:]*:[^/@]*|.*(pass\w*|pwd|token)=[^&]*", re.IGNORECASE
)
_SECRET_ON_LINE = re.compile(r"(password|token|secret)\s*:\s*\S|://[^/\s]*:.", re.IGNORECASE)
_SECRET_AS_COMMENT = re.compile(
    r"(password|token|secret|url|substream|webhook) *:( [^\s'\"]+)? #\S.*[}\]]", re.IGNORECASE
)
_SECRET_TAIL = re.compile(r"[:=].*|(?<=password).+|(?<=token)\W.*", re.IGNORECASE | re.DOTALL)
_JOINED_VARIABLE = re.compile(r"[^:/=@.?&}]\$\{|\}[^:/@.?&$]")

# Our message for each phrase of PyYAML's. PyYAML's own message may quote a password.
_SYNTAX = {
    "alias": "a value that begins with * must be quoted, unless it names an anchor above it",
    "duplicate anchor": "two anchors have one name; quote a value that begins with &",
    "anchor": "a value that begins with & must be quoted",
    " tag": "a value that begins with ! must be quoted",
    "block scalar": "a value that begins with | or > must be quoted",
    "cannot start any token": "a value that begins with @, % or ` must be quoted",
    "directive": "a line must not begin with %",
    "mapping values are not": (
        "a value with a colon before a space or at its end must be quoted, "
        "or this line is indented wrongly"
    ),
    "are not allowed here": "a value that begins with - or ? and a space must be quoted",
    "could not find expected ':'": "write a key, a colon and a space before the value",
    "double-quoted": "in double quotes a backslash begins an escape; use single quotes",
    "quoted scalar": "a quote is not closed",
    "a flow": "a { or [ is not closed, or a value inside it has punctuation and needs quotes",
    "a block node": "a value that begins with a comma or a bracket must be quoted",
    "single document": "--- begins a second document, and there may be only one",
}
_OTHER_SYNTAX = "the indentation does not match, or text follows a closing quote or bracket"


def is_secret(key: Sequence[str]) -> bool:
    section, name = (key[0].lower(), key[-1].lower()) if key else ("", "")
    if section == "outputs" and len(key) == 3:
        return name == "secret"
    if section in ("drivers", "outputs"):
        return len(key) == 4 and bool(_SECRET_VARIABLE.search(name))
    if section == "camera_defaults":
        return is_secret(["cameras", *key])
    if section == "cameras":  # cameras.NAME.rules.NAME.options.KEY
        is_option = len(key) > 5 and key[2].lower() == "rules"
        return is_option and any(_SECRET_VARIABLE.search(part) for part in key[5:])
    return name in _SECRET_KEYS.get(section, ())


def shown_key(key: Sequence[str]) -> str:
    """In `{password:secret}` and `password: {secret}`, the secret is part of the key."""
    end = next((n for n in range(len(key)) if is_secret(key[:n])), len(key))
    return ".".join(_SECRET_TAIL.sub("", part)[:80] for part in key[:end])


def may_hide_variable(key: Sequence[str], text: str) -> bool:
    """Whether what looks like a variable may be a part of a password, as in `ab${cd}ef`."""
    return (is_secret(key) or _is_url(key, text)) and bool(_JOINED_VARIABLE.search(text))


def explain_syntax_error(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """The line, and the cause."""
    said, mark = f"{error.context}: {error.problem}", error.problem_mark
    line = mark.line + 1 if mark else 1
    if "'\\t'" in said:
        return line, "YAML does not allow tabs here; use spaces"
    if mark and _after(mark).startswith("```"):
        return line, "``` marks code in a chat or a web page; remove these lines"
    if mark and "a flow" in said and (found := _SECRET_AS_COMMENT.search(before := _before(mark))):
        line -= before.count("\n", found.start())
        return line, f"this is not valid YAML: {COMMENT}"
    # PyYAML reports these too late: at the end of the file, or on the next line.
    shows_later = any(words in said for words in ("a flow", "quoted scalar", "simple key"))
    start = error.context_mark if shows_later else None
    cause = next((ours for theirs, ours in _SYNTAX.items() if theirs in said), _OTHER_SYNTAX)
    if start and start.line + 1 != line:
        cause += f" (from line {start.line + 1})"
    lines = [_before(mark).rpartition("\n")[2] + _after(mark)[:1]] if mark else []
    lines += [_after(start)] if start and start.line + 1 != line else []
    if any(map(_SECRET_ON_LINE.search, lines)):
        cause += f"; for a password or a URL with punctuation, {QUOTE_IT}"
    return line, f"this is not valid YAML: {cause}"


def secret_warning(key: Sequence[str], node: yaml.ScalarNode) -> str | None:
    """How the secret may have been truncated, or None. The text may also be correct."""
    if not (is_secret(key) or _is_url(key, node.value)):
        return None
    text, before, after = node.value, _after(node.start_mark), _after(node.end_mark)
    if not is_secret(key):
        is_cut = _URL_ENDS_IN_SECRET.fullmatch(text) and re.match(r" #\S", after)
        is_rest = "=" in text or ("@" in after and "://" not in after)
        return COMMENT if node.style is None and is_cut and is_rest else None
    if node.style is None and not text:
        return f"is empty, as {COMMENT}" if re.match(r"\s+#+(?!\$\{)[^\s#]", after) else None
    is_token = "token" in key[-1].lower()  # it has no spaces, and is stripped
    if node.style is None and re.match(r" #\S", after) and not (is_token or text.endswith("}")):
        return COMMENT
    anchor = re.match(r"&([\w-]+)", before)
    if anchor and f"*{anchor[1]}" not in (node.start_mark.buffer or ""):
        return "a value that begins with & must be quoted"
    if before.startswith("!") and not before.startswith("!!str "):
        return "a value that begins with ! must be quoted"
    if node.style in ('"', "|", ">") and re.search(r"[\0-\x1f]", text) and not is_token:
        return f"contains a line break, or a backslash that YAML has changed; {QUOTE_IT}"
    return None


def continues(key: Sequence[str], value: yaml.Node, name: yaml.Node, inner: yaml.Node) -> bool:
    """Whether the entry `name: inner` of a `{…}` is really the rest of the `value` before it."""
    if not _is_bare(value) or _after(name.end_mark).lstrip().startswith(":") or inner.value:
        return False
    if is_secret(key):
        return True
    is_url = _is_url(key, value.value)
    if is_url and (_URL_ENDS_IN_SECRET.fullmatch(value.value) or "@" in str(name.value)):
        return True
    # `fps:5` lacks a space, and has a message of its own.
    return _touches_comma(name) and (is_url or ":" not in str(name.value))


def may_continue(key: Sequence[str], value: yaml.Node, name: yaml.Node) -> bool:
    """Like `continues`, for an entry with a colon. It applies only if the key is unknown."""
    is_cut = _is_bare(value) and _touches_comma(name)
    return is_cut and (is_secret(key) or _is_url(key, value.value))


def _is_url(key: Sequence[str], text: str) -> bool:
    return (bool(key) and key[-1].lower() in _URL_KEYS) or "://" in text


def _is_bare(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None


def _touches_comma(node: yaml.Node) -> bool:
    mark = node.start_mark
    return (mark.buffer or "")[mark.pointer - 1 : mark.pointer] == ","


def _after(mark: yaml.Mark) -> str:
    """The rest of the line, as far as a password may reach."""
    return (mark.buffer or "")[mark.pointer : mark.pointer + 512].partition("\n")[0].rstrip("\r\0")


def _before(mark: yaml.Mark) -> str:
    return (mark.buffer or "")[max(0, mark.pointer - 512) : mark.pointer]
