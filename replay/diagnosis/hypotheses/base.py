"""The base class of the causes that a diagnosis can name."""

from collections.abc import Iterable

from replay.diagnosis.comparison import Comparison, Proposal
from replay.diagnosis.explanation import Fault
from replay.diagnosis.search_episode import SearchEpisode

CONVERT_AGAIN = (
    "Convert the source again, or leave those episodes out: keep.txt of a verification lists the "
    "others."
)


class Hypothesis:
    """One kind of mistake. It overrides the methods for the places in which the mistake shows.

    It only proposes. The search weighs each proposal against the others, and a replay proves it.
    """

    kind: str

    def from_values(self, comparison: Comparison) -> Iterable[Proposal]:
        """Propose faults that may bring the stored values nearer to the implied ones.

        A second fault may still be there, so prefer measures that it does not change.
        """
        return ()

    def from_replay(self, episode: SearchEpisode) -> Iterable[Fault]:
        """Propose faults for a replay that fails, with corrections or settings that undo them."""
        return ()

    def loss(self, episode: SearchEpisode) -> Fault | None:
        """Return a fault that has lost information. No replay can prove it, so be sure of it."""
        return None
