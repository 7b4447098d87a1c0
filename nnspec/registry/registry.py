"""The plugins that a run may use, by kind and name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, cast

from nnspec.diagnostics import Diagnostic, error, nearest
from nnspec.hookspecs import HOOKS
from nnspec.plan import Call
from nnspec.registry.loading import PluginFile, built_in_plugins, installed_plugins
from nnspec.registry.objects import PluginObjects
from nnspec.registry.plugin import Plugin

KINDS = tuple(HOOKS)

# From a spec's folder and a name that the spec writes to the file. It may refuse, with SpecError.
Locate = Callable[[Path, str], Path]
# What `plugins=` takes: a file, functions and classes by their kind, or a list of those.
_Given = str | PathLike[str] | Mapping[str, Any] | PluginObjects
Plugins = _Given | Iterable[_Given]
CheckedPlugins = tuple[Path | PluginObjects, ...]


class Registry:
    """Built-in and installed plugins, and the caller's own, which shadow the others."""

    def __init__(
        self, sources: tuple[PluginFile | PluginObjects, ...] = (), locate: Locate = Path
    ) -> None:
        """Loads the plugins. `locate` finds every file that a spec gives a plugin to read."""
        offered = [*built_in_plugins(), *installed_plugins()]
        self.sources, self.locate = sources, locate
        self.diagnostics = [offer for offer in offered if isinstance(offer, Diagnostic)]
        self._claims = _group_claims(offer for offer in offered if isinstance(offer, Plugin))
        for key, claims in _group_claims(
            plugin for source in sources for plugin in source.plugins()
        ).items():
            replaced = self._claims.get(key, [])
            self.diagnostics += [_note_replacement(old, claims[0]) for old in replaced]
            self._claims[key] = claims

    def __reduce__(self) -> tuple[Any, ...]:
        return Registry, (self.sources,)

    @property
    def files(self) -> list[PluginFile]:
        return [source for source in self.sources if isinstance(source, PluginFile)]

    def __iter__(self) -> Iterator[Plugin]:
        """Yields every plugin, kind by kind, even those whose names clash."""
        plugins = [plugin for claims in self._claims.values() for plugin in claims]
        return iter(sorted(plugins, key=lambda plugin: KINDS.index(plugin.kind)))

    def names(self, kind: str) -> list[str]:
        return [claims[0].name for key, claims in self._claims.items() if key[0] == kind]

    def find(self, kind: str, name: str) -> Plugin | None:
        """Finds a plugin in any case or American spelling. Raises SpecError if two claim it."""
        claims = self._claims.get(_make_key(kind, name), [])
        if len(claims) > 1:
            origins = " and ".join(f"`{plugin.origin}`" for plugin in claims)
            message = f"{origins} each define the {_spell_kind(kind)} `{claims[0].name}`"
            raise error("plugin-clash", message, help="remove or rename one of them")
        return claims[0] if claims else None

    def named(self, name: str, kind: str | None = None) -> list[Plugin]:
        """Finds the plugins of this name, such as the activation and the schedule `linear`."""
        kinds = [kind] if kind else KINDS
        if plugins := [plugin for sought in kinds if (plugin := self.find(sought, name))]:
            return plugins
        guess = nearest(name, (other for sought in kinds for other in self.names(sought)))
        advice = f"the nearest name is `{guess}`" if guess else "install it, or name its file"
        raise error("missing-plugin", f"no plugin is named `{name}`", help=advice)

    def create(self, kind: str, call: Call) -> Any:
        """Makes the plugin that a call names, with the call's arguments."""
        plugin = self.find(kind, call.name)
        if plugin is None:
            message = f"no plugin defines the {_spell_kind(kind)} `{call.name}`"
            raise error("missing-plugin", message, help="install it, or name it with `--plugin`")
        return plugin.create(call.arguments)


def load_registry(plugins: Plugins = (), locate: Locate = Path) -> Registry:
    """Loads every plugin. A broken file raises SpecError; a broken installed one only warns."""
    checked = check_plugins(plugins)
    sources = (PluginFile.read(x) if isinstance(x, Path) else x for x in checked)
    return Registry(tuple(sources), locate)


def check_plugins(given: object) -> CheckedPlugins:
    """Checks that a caller's `plugins` are files, mappings of objects by kind, or both."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    items = cast(Iterable[object], given) if is_several else [] if given is None else [given]
    return tuple(map(_check_plugin_source, items))


def plugin_files(plugins: Plugins) -> tuple[Path, ...]:
    """Picks the files from a caller's `plugins`."""
    return tuple(source for source in check_plugins(plugins) if isinstance(source, Path))


def _check_plugin_source(item: object) -> Path | PluginObjects:
    match item:
        case str() | PathLike():
            return Path(item)
        case Mapping():
            return PluginObjects.check(item)
        case PluginObjects():
            return item
    what = "class" if isinstance(item, type) else type(item).__name__
    message = f"`plugins` takes Python files, or objects by their kind, and was given a {what}"
    name = getattr(item, "__name__", "bent")
    kind = "optimisers" if isinstance(item, type) else "activations"
    advice = f'say its kind, as in `plugins={{"{kind}": [{name}]}}`, or pass `plugins=["FILE.py"]`'
    raise error("wrong-call", message, help=advice)


def _make_key(kind: str, name: str) -> tuple[str, str]:
    return kind, name.casefold().replace("iz", "is")


def _spell_kind(kind: str) -> str:
    return kind.replace("_", " ")


def _group_claims(plugins: Iterable[Plugin]) -> dict[tuple[str, str], list[Plugin]]:
    claims: dict[tuple[str, str], list[Plugin]] = {}
    for plugin in plugins:
        rivals = claims.setdefault(_make_key(plugin.kind, plugin.name), [])
        if all(rival.definition is not plugin.definition for rival in rivals):
            rivals.append(plugin)
    return claims


def _note_replacement(old: Plugin, new: Plugin) -> Diagnostic:
    message = f"`{new.origin}` replaces the {_spell_kind(old.kind)} `{old.name}` ({old.origin})"
    return Diagnostic("shadowed-plugin", message, severity="note")
