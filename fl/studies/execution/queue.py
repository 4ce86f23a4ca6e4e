"""The order in which workers get cells. A worker keeps to one shape while it can, so it compiles little."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from fl.studies.execution.tasks import Task

LARGEST_BATCH = 64


class _Sampled(NamedTuple):
    """Stands for the shape of the cells whose checkpoints this worker has just written."""

    worker: str
    shape: Hashable


class Queue:
    """Waiting tasks, by shape. The dearest shapes go first, so that they do not hold up the end."""

    def __init__(self, tasks: Sequence["Task"]) -> None:
        self.shapes: dict[Hashable, deque[Task]] = defaultdict(deque)
        for task in sorted(tasks, key=lambda task: -task.seconds):
            self.shapes[task.shape].append(task)
        self.last: dict[str, Hashable] = {}
        self._unbatched: set[str] = set()
        """The workers on which JAX does not batch."""
        self._had_a_batch: set[str] = set()

    def take(self, worker: str) -> "Task":
        return self._taken(self._shape_for(worker), 1)[0]

    def take_batch(self, worker: str, workers: int = 1) -> list["Task"]:
        """Two or more tasks to sample together, or none. The other workers are left their share."""
        waiting = self.shapes[shape := self._shape_for(worker)]
        if worker in self._unbatched or not waiting[0].batches or waiting[0].key in self._had_a_batch:
            return []
        share = -(-sum(map(len, self.shapes.values())) // workers)
        # Batches of equal size share a program.
        rounds = -(-len(waiting) // min(share, LARGEST_BATCH))
        count = -(-len(waiting) // rounds)
        return self._taken(shape, count) if count > 1 else []

    def put_back(self, task: "Task") -> None:
        self.shapes[task.shape].appendleft(task)

    def return_batch(self, worker: str, tasks: Sequence["Task"], was_tried: bool = True) -> None:
        """The worker is next given these one by one, to finish them, however their batch ended."""
        if was_tried:
            self._had_a_batch |= {task.key for task in tasks}
            self.last[worker] = _Sampled(worker, tasks[0].shape)
            self.shapes[self.last[worker]].extend(tasks)
        else:
            self._unbatched.add(worker)
            self.shapes[tasks[0].shape].extendleft(reversed(tasks))

    def _shape_for(self, worker: str) -> Hashable:
        if isinstance(last := self.last.get(worker), _Sampled) and last not in self.shapes:
            self.last[worker] = last.shape
        if worker not in self.last or self.last[worker] not in self.shapes:
            busy = Counter(self.last.values())
            # Another worker's checkpoints may be out of this one's sight.
            self.last[worker] = min(
                self.shapes,
                key=lambda shape: (isinstance(shape, _Sampled), busy[shape] / len(self.shapes[shape])),
            )
        return self.last[worker]

    def _taken(self, shape: Hashable, count: int) -> list["Task"]:
        tasks = [self.shapes[shape].popleft() for _ in range(count)]
        if not self.shapes[shape]:
            del self.shapes[shape]
        return tasks
