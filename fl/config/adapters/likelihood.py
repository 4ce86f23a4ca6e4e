"""`--model.likelihood` and its options as a `Likelihood`, and back."""

from typing import Any

from fl.config import ModelConfig
from fl.config.adapters.shared import own_class
from fl.config.references import Reference, is_reference
from fl.config.user_code import Code
from fl.likelihoods import NAMED, Likelihood, likelihood_of

OPTIONS = ("tail", "noise_varies_with")


def likelihood_in(config: ModelConfig, code: Code) -> Likelihood | None:
    """None if the flags leave it to the model."""
    options: dict[str, Any] = {name: value for name in OPTIONS if (value := getattr(config, name))}
    if config.likelihood is None and not options:
        return None
    if config.likelihood and is_reference(config.likelihood):
        found = code.find("model.likelihood", config.likelihood)
        cls, options = own_class(found, Likelihood, Reference.of(config.likelihood))
        return cls(**options)
    return likelihood_of(config.likelihood).replace(**options)  # type: ignore[arg-type]


def likelihood_flags(given: Any) -> dict[str, Any] | None:
    """Their values, by option; None for a likelihood of the user's own."""
    if given is None:
        return {}
    likelihood = likelihood_of(given)
    name = next((name for name, cls in NAMED.items() if type(likelihood) is cls), None)
    return name and {"likelihood": name} | likelihood.options()
