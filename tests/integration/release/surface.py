"""Describes the command's parameters and the public signatures as plain data."""

import inspect
from enum import Enum
from typing import Literal, get_args, get_origin, get_type_hints
from unittest.mock import patch

import typer

from replay.cli import main


def _describe_value(annotation):
    """Return what a user may type. The annotations outlast changes in Typer's own classes."""
    if get_origin(annotation) is Literal:
        return {"takes": "choice", "choices": dict.fromkeys(get_args(annotation), True)}
    if get_args(annotation):
        return _describe_value(get_args(annotation)[0])
    if issubclass(annotation, Enum):
        return {"takes": "choice", "choices": {choice.value: True for choice in annotation}}
    return {"takes": {bool: "nothing", int: "integer", float: "number"}.get(annotation, "text")}


def _describe_parameter(command, parameter):
    return _describe_value(get_type_hints(command.callback)[parameter.name]) | {
        "default": getattr(parameter.default, "value", parameter.default),
        "required": parameter.required,
        "repeats": parameter.multiple,
    }


def describe_commands():
    """Return each command's options by flag, and its arguments by position."""
    with patch.object(typer.Typer, "__call__", autospec=True) as call:
        main()
    root = typer.main.get_command(call.call_args.args[0])
    commands = {}
    for name, command in {"replay": root, **root.commands}.items():
        arguments = [own for own in command.params if own.param_type_name == "argument"]
        named = {f"argument {index}": own for index, own in enumerate(arguments)}
        named |= {flag: own for own in command.params for flag in own.opts if flag.startswith("-")}
        commands[name] = {key: _describe_parameter(command, own) for key, own in named.items()}
    return commands


def describe_signature(function):
    """Return each parameter's kind, its position if it has one, and its default if it has one."""
    described = {}
    for position, (name, own) in enumerate(inspect.signature(function).parameters.items()):
        described[name] = {"kind": own.kind.description, "required": own.default is own.empty}
        if own.kind is not own.KEYWORD_ONLY:
            described[name]["position"] = position
        if own.default is not own.empty:
            described[name]["default"] = repr(own.default)
    return described
