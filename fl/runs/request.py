"""What a run was asked to do, kept in its tags, and which changes a resume may make to that."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mlflow.entities import Run

from fl.config import Config, resolve_model
from fl.config.files import (
    PATHS,
    Settings,
    build_config,
    flag,
    options,
    settings_of,
    stored_settings,
    with_absolute_paths,
)
from fl.config.references import CODE, references_in
from fl.config.teacher import TeacherOptions
from fl.config.user_code import identity, placeless
from fl.data.table.options import TableOptions
from fl.errors import InputError
from fl.runs.signature import Signature
from fl.runs.tracker import LONGEST_VALUE
from fl.runs.trees import require_format

HASH = "fl.config_hash"
FIT_HASH = "fl.fit_hash"
"""What the hash would be without the user's metrics, for a run that has some."""
BUDGETS = ("inference.draws", "inference.target_ess", "inference.max_draws")
"""A sampler's run can be extended by raising these. MLflow's parameters cannot change, so they are tags."""
DOWNSTREAM = tuple(name for name in options() if name.startswith(("downstream.", "metrics")))
"""These leave the fit alone, so a resume may change them too."""
CHANGEABLE = (*BUDGETS, *DOWNSTREAM)


@dataclass(frozen=True)
class Request:
    config: Config
    """With every default resolved."""
    asked: Settings
    """The budgets as they were given, from which an extension resolves the others again."""
    digest: str
    files: dict[str, str | None]
    """The hashes of the data files."""
    caveats: tuple[str, ...] = ()
    """Warnings that earlier resumes gave, and that still hold."""
    module: Signature | None = None
    """Of the user's own model, kernel or Flax module."""
    code: dict[str, str] = field(default_factory=dict)
    """The hashes of the user's source, by the option that names it."""

    @classmethod
    def of(cls, run: Run) -> "Request":
        tags = run.data.tags
        require_format(int(tags["fl.format"]), f"run {run.info.run_id}")
        parts = (tags[f"fl.request.{part}"] for part in range(int(tags["fl.request.parts"])))
        stored = json.loads("".join(parts))
        config = build_config(settings_of(stored["config"]))
        module = Signature(**stored["module"]) if "module" in stored else None
        caveats = tuple(stored["caveats"])
        return cls(
            config,
            stored["asked"],
            tags["fl.data_digest"],
            stored["files"],
            caveats,
            module,
            stored.get("code", {}),
        )

    @property
    def fit_hash(self) -> str:
        code = {option: digest for option, digest in self.code.items() if option != "metrics"}
        return identity(replace(self.config, metrics=None), code)

    def tags(self) -> dict[str, str]:
        settings = settings_of(self.config)
        stored = {
            "config": stored_settings(self.config),
            "asked": self.asked,
            "files": self.files,
            "caveats": self.caveats,
        }
        stored |= {"module": asdict(self.module)} if self.module else {}
        stored |= {"code": self.code} if self.code else {}
        text = json.dumps(stored, separators=(",", ":"))
        parts = [text[start : start + LONGEST_VALUE] for start in range(0, len(text), LONGEST_VALUE)]
        return {
            **{f"fl.request.{number}": part for number, part in enumerate(parts)},
            "fl.request.parts": str(len(parts)),
            HASH: identity(self.config, self.code),
            **({FIT_HASH: self.fit_hash} if self.config.metrics else {}),
            "fl.data_digest": self.digest,
            **{name: _text(settings[name]) for name in CHANGEABLE if settings[name] is not None},
        }

    def params(self) -> dict[str, str]:
        """A table's run would mislead if it listed the default teacher, and so would the reverse."""
        settings, defaults = settings_of(self.config), settings_of(Config())
        unused = TableOptions if self.config.data.file is None else TeacherOptions
        idle = {key for name in options(unused) if settings[key := f"data.{name}"] == defaults[key]}
        idle |= {"model.width"} if self.config.model.widths else set()
        shown = (name for name in settings if name not in {*idle, *CHANGEABLE} and settings[name] is not None)
        module = (
            {"model.module": self.module.name} if self.module and self.config.model.kind == "module" else {}
        )
        return module | {name: _text(settings[name]) for name in shown}

    def moved_to(self, given: Settings) -> Config:
        """The config, with the user's code at the places that are given for it."""
        places = {option: given[option] for option in CODE if references_in(given, (option,))}
        return with_absolute_paths(build_config(settings_of(self.config) | places)) if places else self.config

    def amended(self, given: Config | Settings) -> tuple[Config, Settings]:
        """The config that a resume asks for, and its budgets as given. A whole `Config` replaces this one."""
        stored = settings_of(self.config)
        if isinstance(given, Config):
            config, asked = given, budgets_of(given)
        else:
            config, asked = build_config(stored | given), self.asked
            if budgets_of(config) != budgets_of(self.config):
                asked = asked | {name: value for name, value in budgets_of(config).items() if name in given}
                config = build_config(stored | given | asked)
        # The method's options are compared once it has resolved them.
        self.refuse_changes(replace(config, model=resolve_model(config), inference=self.config.inference))
        return config, asked

    def refuse_changes(self, config: Config, extendable: bool = True) -> None:
        """Data files and the user's code may have moved, since their contents are checked apart."""
        old, new = placeless(settings_of(self.config)), placeless(settings_of(config))
        free = [
            *(CHANGEABLE if extendable else DOWNSTREAM),
            *(name for name in PATHS if old[name] and new[name]),
        ]
        changes = [
            f"{flag(name)} ({_text(old[name]) or 'none'} in the run, now {_text(new[name]) or 'none'})"
            for name in old
            if name not in free and old[name] != new[name]
        ]
        if changes:
            raise InputError(f"--resume cannot change {', '.join(changes)}; start a new run instead")


def budgets_of(config: Config) -> Settings:
    settings = settings_of(config)
    return {name: settings[name] for name in BUDGETS}


def _text(value: Any) -> str:
    if value is None:
        return "unset"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
