"""Messages about arguments, reworded to be about flags. Nothing else knows how the two correspond."""

import re

SECTIONS = {"model": "model", "method": "inference", "data": "data", "downstream": "downstream"}
CHOICES = {"model": "--model.kind", "method": "--inference.method", "data": "--data.teacher"}
RENAMED = {"data.kernel": "data.teacher", "data.function": "data.teacher"}
CLASSES = [
    "BNN",
    "RFF",
    "GP",
    "Average",
    "Mixture",
    "MKL",
    "DeepKernel",
    "CNN",
    "Module",
    "TorusTeacher",
    "SingleIndexTeacher",
    "MultiIndexTeacher",
    "Exact",
    "HMC",
    "NUTS",
    "SGLD",
    "SGHMC",
    "MCLMC",
    "SMC",
    "MAP",
    "Ensemble",
    "Adam",
    "SGD",
    "VI",
    "Laplace",
    "EmpiricalBayes",
    "KernelSearch",
    "KernelFlow",
]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _name_of(cls: str) -> str:
    """`DeepKernel` is deep-kernel. A class of the user's own keeps its name."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", cls.removesuffix("Teacher")).lower() if cls in CLASSES else cls


def _reworded(match: re.Match) -> str:
    text = match[1]
    if text in CLASSES:
        return _name_of(text)
    if choice := re.fullmatch(r"(model|method|data)=(\w+)\(\)", text):
        return f"{CHOICES[choice[1]]} {_name_of(choice[2])}"
    if option := re.fullmatch(rf"({'|'.join(SECTIONS)})\.(\w+)(?:='?([^']*)'?)?", text):
        section, name, value = SECTIONS[option[1]], option[2], option[3]
        if value == "()":
            return "a bare " + flag(f"{section}.{name}")
        if value == "False":
            return flag(f"{section}.no_{name}")
        return " ".join(filter(None, [flag(RENAMED.get(f"{section}.{name}", f"{section}.{name}")), value]))
    return match[0]


def in_flags(message: str) -> str:
    """`model.noise` becomes --model.noise, and `method=HMC()` becomes --inference.method hmc."""
    return re.sub(r"`([\w.=()'-]+)`", _reworded, message)
