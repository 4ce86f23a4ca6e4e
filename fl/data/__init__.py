"""Where rows come from: teachers and tables. Each source is imported only when it is needed."""

from typing import TYPE_CHECKING

from fl.lazy import lazy_names

if TYPE_CHECKING:
    from fl.data.dataset import Dataset
    from fl.data.function_teacher import FunctionTeacher
    from fl.data.gp_teacher import GPTeacher
    from fl.data.index_teacher import MultiIndexTeacher, SingleIndexTeacher
    from fl.data.table.file import TableFile
    from fl.data.teacher import Teacher
    from fl.data.torus import TorusTeacher

__all__ = [
    "Dataset",
    "FunctionTeacher",
    "GPTeacher",
    "MultiIndexTeacher",
    "SingleIndexTeacher",
    "TableFile",
    "Teacher",
    "TorusTeacher",
]

__getattr__ = lazy_names(
    __name__,
    {
        "Dataset": "fl.data.dataset",
        "FunctionTeacher": "fl.data.function_teacher",
        "GPTeacher": "fl.data.gp_teacher",
        "MultiIndexTeacher": "fl.data.index_teacher",
        "SingleIndexTeacher": "fl.data.index_teacher",
        "TableFile": "fl.data.table.file",
        "Teacher": "fl.data.teacher",
        "TorusTeacher": "fl.data.torus",
    },
)
