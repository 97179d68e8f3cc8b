"""What a class's constructor takes, and what an object was built with."""

from inspect import Parameter, signature
from typing import Any, Self

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def defaults_of(cls: type) -> dict[str, Any]:
    """The arguments of ``cls`` with their defaults, or ``Parameter.empty``.

    A constructor with ``**kwargs`` is taken to pass them on to its base class.

    Example:
        >>> class Base:
        ...     def __init__(self, rate=0.1, size=8): ...
        >>> class Child(Base):
        ...     def __init__(self, rate=0.5, **kwargs): ...
        >>> defaults_of(Child)
        {'rate': 0.5, 'size': 8}
    """
    defaults: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _, *parameters = signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind in _NAMED:
                defaults.setdefault(parameter.name, parameter.default)
        if not any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
            break
    return defaults


class LongSetting(list[str | int]):
    """A list that config.yaml holds however long it is. Other long lists are taken for data."""


class KeepsArguments:
    """A base class whose objects remember their arguments, for a run's config.yaml."""

    _given_arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        by_position = dict(zip(defaults_of(cls), args, strict=False)) if args else {}
        vars(self)["_given_arguments"] = by_position | kwargs
        return self


def arguments_of(instance: object) -> dict[str, Any]:
    """The arguments that ``instance`` was given.

    Of a class that does not keep them, they are the attributes that have an argument's name and
    differ from its default.
    """
    if isinstance(instance, KeepsArguments):
        return dict(instance._given_arguments)
    found = {}
    for name, default in defaults_of(type(instance)).items():
        value = vars(instance).get(name, default)
        is_default = value is default or (isinstance(value, str | int | float) and value == default)
        if not is_default:
            found[name] = value
    return found
