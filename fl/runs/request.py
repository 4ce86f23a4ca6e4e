"""What a run was asked to do, kept in its tags, and which changes a resume may make to that."""

import json
from collections.abc import Collection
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
from fl.config.table_defaults import has_table_defaults
from fl.config.user_code import identity, placeless
from fl.errors import InputError
from fl.runs import FORMAT
from fl.runs.params import used_settings
from fl.runs.signature import Signature
from fl.runs.tracker import LONGEST_VALUE
from fl.runs.trees import require_format

STORED, STORED_IN_FORMAT_1 = "mlflow.fl.request", "fl.request"
"""The request is JSON, cut into numbered tags. MLflow's pages hide the tags that begin with its own name."""
DIGEST = "fl.data_digest"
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
        prefix = STORED if f"{STORED}.parts" in tags else STORED_IN_FORMAT_1
        parts = (tags[f"{prefix}.{part}"] for part in range(int(tags[f"{prefix}.parts"])))
        stored = json.loads("".join(parts))
        config = build_config(settings_of(stored["config"]))
        module = Signature(**stored["module"]) if "module" in stored else None
        caveats = tuple(stored["caveats"])
        return cls(
            config,
            stored["asked"],
            tags[DIGEST],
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
            **{f"{STORED}.{number}": part for number, part in enumerate(parts)},
            f"{STORED}.parts": str(len(parts)),
            "fl.format": str(FORMAT),
            HASH: identity(self.config, self.code),
            **({FIT_HASH: self.fit_hash} if self.config.metrics else {}),
            DIGEST: self.digest,
        }

    def shown(self, method_options: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
        """The options that the run reads: MLflow's parameters, and tags for those that may change."""
        used = {name: _text(value) for name, value in used_settings(self.config, method_options).items()}
        own = {"model.module": self.module.name} if self.module and self.config.model.kind == "module" else {}
        tags = {name: used.pop(name) for name in CHANGEABLE if name in used}
        return own | used, tags

    def moved_to(self, given: Settings) -> Config:
        """The config, with the user's code at the places that are given for it."""
        places = {option: given[option] for option in CODE if references_in(given, (option,))}
        return with_absolute_paths(build_config(settings_of(self.config) | places)) if places else self.config

    def amended(self, given: Config | Settings) -> tuple[Config, Settings]:
        """The config that a resume asks for, and its budgets as given. A whole `Config` replaces this one."""
        stored = settings_of(self.config)
        if isinstance(given, Config):
            config, asked = self._with_its_own_defaults(given), budgets_of(given)
        else:
            config, asked = build_config(stored | given), self.asked
            if budgets_of(config) != budgets_of(self.config):
                asked = asked | {name: value for name, value in budgets_of(config).items() if name in given}
                config = build_config(stored | given | asked)
        # Under a likelihood or on a table, the model's defaults depend on the rows, which are not read yet.
        model = config.model
        by_rows = model.table_defaults is not None or has_table_defaults(model, config.data.file)
        if self.config.model.likelihood or by_rows:
            return config, asked
        # The method's options are compared once it has resolved them.
        self.refuse_changes(replace(config, model=resolve_model(config), inference=self.config.inference))
        return config, asked

    def _with_its_own_defaults(self, given: Config) -> Config:
        """A run that began without the defaults for a table, as the first release's did, goes on without."""
        general = resolve_model(replace(given, model=replace(given.model, table_defaults=False)))
        is_unasked = given.model.table_defaults is None
        return replace(given, model=general) if is_unasked and general == self.config.model else given

    def refuse_changes(self, config: Config, extendable: bool = True) -> None:
        """Data files and the user's code may have moved, since their contents are checked apart."""
        old, new = placeless(settings_of(self.config)), placeless(settings_of(config))
        free = [
            *(CHANGEABLE if extendable else DOWNSTREAM),
            *(name for name in PATHS if old[name] and new[name]),
            # Earlier runs recorded a precision that their method ignored.
            *(["inference.precision"] if new["inference.precision"] is None else []),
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
