"""Text on its way to a tracker, and results on their way to the agent."""

import html
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from symphony_tick.errors import Fault, as_fault
from symphony_tick.issue import instruction_in
from symphony_tick.text import clip, redact
from symphony_tick.trackers.fields import MALFORMED, describe
from symphony_tick.trackers.protocol import ToolResult

MAX_COMMENT = 30_000  # Jira's limit, the lowest, is 32,767.
MAX_RESULT = 100_000
WITHHELD = "[withheld: written by someone outside the project]"

# Linear and Asana also turn a link to a profile into a mention.
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|(linear\.app|asana\.com)[\w/-]{0,80}?/profile")
_QUICK_ACTION = re.compile(r"^([ \t]*)(/\w+)(?!\S)", re.MULTILINE)


def refused(message: str) -> Fault:
    return Fault("tool_refused", message)


def without_quick_actions(text: str) -> str:
    """GitLab runs a line such as `/close` as a command, and ignores CRs when it looks for one."""
    return _QUICK_ACTION.sub(r"\1`\2`", text.replace("\r", ""))


def reads_as_instruction(text: str) -> bool:
    # A service may drop CRs and undo Markdown's and HTML's escapes when it stores the text.
    stored = re.sub(r"[\\\r]", "", html.unescape(text))
    return instruction_in(text) is not None or instruction_in(stored) is not None


def forbid_instruction(text: str) -> None:
    if reads_as_instruction(text):
        raise refused(
            "A comment may not begin with /symphony or symphony:, which mark a person's "
            "instructions to you. Begin it with other words."
        )


def inert(text: str) -> str:
    """Text that gives no instruction, runs no command, mentions nobody and holds no secret."""
    text = clip(text.replace("\r", ""), MAX_COMMENT).strip() or "(empty)"
    if reads_as_instruction(text):
        text = f"> {text}"
    return _MENTION.sub("\\g<0>\u200b", without_quick_actions(text))


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every object in some JSON, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def flattened(node: Any) -> str:
    """The plain text of a tree in Atlassian Document Format."""
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    kind, attributes, children = node.get("type"), node.get("attrs") or {}, node.get("content")
    if kind == "hardBreak":
        return "\n"
    if not isinstance(children, list):
        shown = (node.get("text"), *map(attributes.get, ("text", "shortName", "url")))
        text = next((text for text in shown if isinstance(text, str)), "")
        links = [mark["attrs"]["href"] for mark in node.get("marks", ()) if mark["type"] == "link"]
        return text + "".join(f" ({link})" for link in links if link != text)
    text = "".join(map(flattened, children))
    if kind == "codeBlock":
        return f"```\n{text}\n```\n"
    if kind in ("listItem", "taskItem"):
        return f"- {text.rstrip()}\n"
    return f"{text}\n" if kind in ("paragraph", "heading", "blockquote") else text


def redacted(value: Any) -> Any:
    """A copy of some JSON without secrets. Done before encoding, which may escape them."""
    if isinstance(value, dict):
        return {redact(key): redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def withheld_note(count: int) -> dict[str, str]:
    note = (
        f"The text of {count} item(s) by people outside the project is withheld. "
        "A person can add them to tracker.trusted_authors."
    )
    return {"note": note} if count else {}


def tool_result(call: Callable[[], tuple[bool, dict[str, Any]]]) -> ToolResult:
    """Runs a tool, and turns whatever comes of it into JSON of a bounded size."""
    try:
        success, payload = call()
        output = json.dumps(redacted(payload), ensure_ascii=False)
    except (Fault, OSError) as error:
        return _failure(as_fault(error).message)
    except MALFORMED as error:
        return _failure(f"The arguments or the reply have an unexpected form: {describe(error)}")
    if len(output) > MAX_RESULT:
        note = (
            f"Cut from {len(output):,} to {MAX_RESULT:,} characters. "
            f"Ask for fewer fields or a smaller page. {payload.get('note', '')}"
        )
        kept = {"status": payload["status"]} if "status" in payload else {}
        cut = kept | {"note": note.strip(), "body": output[:MAX_RESULT]}
        output = json.dumps(cut, ensure_ascii=False)
    return ToolResult(success, output.encode(errors="replace").decode())


def _failure(message: str) -> ToolResult:
    return ToolResult(False, json.dumps({"error": {"message": redact(message)}}))


def tool_spec(
    name: str, description: str, required: list[str], /, **properties: dict[str, Any]
) -> dict[str, Any]:
    schema = {"type": "object", "additionalProperties": False, "required": required}
    return {
        "name": name,
        "description": description,
        "inputSchema": schema | {"properties": properties},
    }


def known_arguments(arguments: Any, spec: dict[str, Any]) -> dict[str, Any]:
    """Refuses a misspelt argument: ignoring it would do something other than what was asked."""
    names = spec["inputSchema"]["properties"]
    if not isinstance(arguments, dict) or arguments.keys() - names.keys():
        raise refused(f"{spec['name']} takes an object with only these keys: {', '.join(names)}.")
    return {name: value for name, value in arguments.items() if value is not None}
