"""One accelerator for each worker of a local cluster."""

from collections.abc import Sequence

from distributed import Client, Worker, WorkerPlugin


class OwnCard(WorkerPlugin):
    """Left alone, every worker would shard its chains over every card. Register this after any plugin that
    must act before JAX starts."""

    def __init__(self, workers: int, cards: Sequence[str]) -> None:
        self.workers, self.cards = workers, cards

    def setup(self, worker: Worker) -> None:
        from fl.accelerator import take_card

        take_card(int(str(worker.name)), self.workers, self.cards)


def share_cards(client: Client, workers: int) -> None:
    """Give each of a new local cluster's workers a card, if this process has any."""
    from fl.accelerator import cards, on_cpu

    if not on_cpu():
        client.register_plugin(OwnCard(workers, cards()))
