"""What programs are written against: names, signatures, flags, settings and routes."""

import dataclasses
import inspect

import typer.main

import stepwell
from stepwell.cli import app
from stepwell.config.settings import ProjectSettings


def describe(openapi):
    return {
        "python": dict(_python()),
        "commands": dict(_commands()),
        "settings": dict(_settings(ProjectSettings.model_json_schema())),
        "routes": dict(_routes(openapi)),
    }


def _python():
    for name in stepwell.__all__:
        yield from _described(name, getattr(stepwell, name))
    yield from _described("testing.context", stepwell.testing.context)
    for kind in (stepwell.Client, stepwell.AsyncClient):
        client = kind()
        parts = {
            "runs": client.runs,
            "threads": client.threads,
            "events": client.events,
            "runs.workspace()": client.runs.workspace("any"),
            "threads.workspace()": client.threads.workspace("any"),
        }
        for name, part in parts.items():
            yield from _members(f"{kind.__name__}.{name}", type(part))


def _described(name, value):
    # Stepwell makes these two, so their constructors are nobody else's business.
    is_called = callable(value) and name not in ("Artifacts", "Context")
    yield name, _parameters(value) if is_called else []
    if inspect.isclass(value):
        yield from _members(name, value)


def _members(owner, kind):
    names = set(dir(kind)) - set(dir(Exception))
    if dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        yield f"{owner}.{name}", _parameters(member) if inspect.isroutine(member) else []


def _parameters(function):
    return [
        {
            "name": each.name,
            "place": place if each.kind <= each.POSITIONAL_OR_KEYWORD else None,
            "required": each.default is each.empty and "VAR" not in each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for place, each in enumerate(inspect.signature(function).parameters.values())
    ]


def _commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield (
            f"stepwell {name}".strip(),
            [
                {
                    "name": f"argument {arguments.index(each)}" if each in arguments else flag,
                    "variable": each.envvar,
                    "required": each.required,
                    "default": None if each.default is None else str(each.default),
                }
                for each in command.params
                for flag in each.opts
            ],
        )


def _settings(schema):
    def keys(table, prefix):
        for name, value in table["properties"].items():
            yield prefix + name, []
            for option in (value, *value.get("anyOf", ())):
                if inner := schema["$defs"].get(option.get("$ref", "").rpartition("/")[2]):
                    yield from keys({"properties": {}} | inner, f"{prefix}{name}.")

    return keys(schema, "")


def _routes(document):
    def resolved(node):
        if "$ref" not in node:
            return node
        *_, section, name = node["$ref"].split("/")
        return document["components"][section][name]

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            given = [
                {"name": f"{each['in']} {each['name']}", "required": each.get("required", False)}
                for each in map(resolved, operation.get("parameters", ()))
            ]
            for content in operation.get("requestBody", {}).get("content", {}).values():
                schema = resolved(content["schema"])
                given += [
                    {"name": f"body {name}", "required": name in schema.get("required", ())}
                    for name in schema.get("properties", ())
                ]
            yield f"{method.upper()} {path}", given
