"""Whether the actions explain the log, one step at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.checks.contacts import ContactLevel, Contacts
from replay.checks.thresholds import UNSEEN_CONTACT_BARS, Noise, single_step_bars
from replay.core.arrays import Flags, Floats, Ints
from replay.core.channels import Channel, Errors, Measurements, errors_between, motion
from replay.core.findings import Finding

FEWEST_STEPS = 4  # that make an error persistent
_PERSISTENT_SHARE = 0.05
_SCATTER_FACTOR = 2.0
_SLIP_FACTOR = 4.0  # millimetres or degrees of an object for each millimetre of a finger
_FEWEST_CONTACT_STEPS = 10
_BIAS_SHARE = 0.009  # of the motion; actions times 0.97 give 0.013 or more
_BIAS_STANDARD_ERRORS = 6.0
_SMALLEST_SKIP_MM = 0.2


@dataclass(frozen=True)
class OneStep:
    logged: Measurements
    predicted: Measurements  # each row from the logged row before it
    contacts: Contacts
    noise: Noise
    # Rows on which the recorder may have had a contact that the replay cannot know of.
    maybe_contact: Flags

    @cached_property
    def errors(self) -> Errors:
        return errors_between(self.logged, self.predicted)

    @cached_property
    def touch(self) -> dict[Channel, Ints]:
        """For the channels that are judged."""
        return {
            channel: np.where(self.maybe_contact, ContactLevel.HARD, self.contacts.touch(channel))
            for channel in self.logged
            if self.noise.has_bar(channel)
        }

    def arms_hardly_free(self) -> list[str]:
        return [
            channel.part
            for channel, touch in self.touch.items()
            if channel.kind == "eef_position_mm"
            and (touch[1:] != ContactLevel.HARD).sum() < FEWEST_STEPS
        ]

    def findings(self, variants: Callable[[], Iterable[Measurements]]) -> list[Finding]:
        """`variants` repeats the prediction under changes too small to be a fault."""
        throughout = [*self._persistent(), *self._biased()]
        skips, jumps = list(self._skips()), list(self._jumps({}))
        if jumps and not throughout:
            repeats = [errors_between(self.predicted, variant) for variant in variants()]
            scatter = {c: np.max([repeat[c] for repeat in repeats], axis=0) for c in self.touch}
            jumps = list(self._jumps(scatter))
        return [*throughout[:1], *skips, *jumps]

    def _persistent(self) -> Iterator[Finding]:
        for channel, touch in self.touch.items():
            errors, bar = self.errors[channel], self.noise.bar(channel)
            free, touching = (
                np.flatnonzero(touch == ContactLevel.FREE),
                np.flatnonzero(touch != ContactLevel.FREE),
            )
            if channel.kind != "eef_position_mm":  # an unseen load bends a wrist and stops fingers
                touching = touching[~self.contacts.is_unseen(channel)[touching]]
            fewest_free = np.clip((len(free) - 1) / 2, 2, FEWEST_STEPS)  # for very short episodes
            for where, rows, limit, fewest, share in (
                ("without", free, bar.persistent, fewest_free, _PERSISTENT_SHARE),
                ("in", touching, bar.contact, _FEWEST_CONTACT_STEPS, 0.5),
            ):
                rows = rows[rows > 0]
                off = rows[errors[rows] > limit]
                if len(off) >= max(fewest, share * len(rows)):
                    yield Finding(
                        int(off[0]),
                        f"The actions do not explain the log: from step {off[0]} on, {channel} "
                        f"misses it by {channel.amount(np.median(errors[off]))} a step (median), "
                        f"on {len(off)} of the {len(rows)} steps {where} contact.",
                    )

    def _tool_motions_mm(self) -> Iterator[tuple[Channel, Floats, Floats]]:
        """By step: how each tool moved in the log, and by how much the prediction fell short."""
        for channel, logged_m in self.logged.items():
            if channel.kind == "eef_position_mm" and channel in self.touch:
                shortfall_m = (logged_m - self.predicted[channel])[1:]
                yield channel, 1000 * np.diff(logged_m, axis=0), 1000 * shortfall_m

    def _biased(self) -> Iterator[Finding]:
        """Light contact adds noise to a step. A wrong scale adds error along the motion."""
        for channel, motion_mm, shortfall_mm in self._tool_motions_mm():
            length_mm = np.linalg.norm(motion_mm, axis=1)
            steps = np.flatnonzero(
                (self.touch[channel][1:] == ContactLevel.LIGHT) & (length_mm > 0)
            )
            if len(steps) < _FEWEST_CONTACT_STEPS:
                continue
            along_mm = np.sum(shortfall_mm * motion_mm, axis=1)[steps] / length_mm[steps]
            bias_mm = along_mm.mean()
            noise_mm = _BIAS_STANDARD_ERRORS * along_mm.std() / np.sqrt(len(steps))
            least_mm = _BIAS_SHARE * length_mm[steps].mean()
            if abs(bias_mm) > max(noise_mm, least_mm, self.noise.bar(channel).persistent):
                first = steps[np.argmax(along_mm / bias_mm > 0.5)]
                yield Finding(
                    int(first) + 1,
                    f"The actions do not explain the log: from step {first + 1} on, {channel} "
                    f"moves {channel.amount(abs(bias_mm))} a step "
                    f"{'less' if bias_mm > 0 else 'more'} than logged.",
                )

    def _skips(self) -> Iterator[Finding]:
        """A missing row shows even in contact: the log makes the predicted move, and one more."""
        for channel, motion_mm, shortfall_mm in self._tool_motions_mm():
            before, here, after = motion_mm[:-2], motion_mm[1:-1], motion_mm[2:]
            usual, extra = (before + after) / 2, shortfall_mm[1:-1]
            size = np.linalg.norm(extra, axis=1)
            neighbours = np.linalg.norm(shortfall_mm, axis=1)
            is_skip = (
                (size > max(_SMALLEST_SKIP_MM, self.noise.bar(channel).free))
                & (size > 3 * np.maximum(neighbours[:-2], neighbours[2:]))
                & (np.linalg.norm(extra - usual, axis=1) < 0.4 * size)
                & (np.linalg.norm(here - extra - usual, axis=1) < 0.4 * size)
            )
            for index in np.flatnonzero(is_skip)[:1]:
                yield Finding(
                    int(index) + 2,
                    f"A row seems to be missing before step {index + 2}: there {channel} moves "
                    f"{channel.amount(size[index])} further than its action takes it.",
                )

    @cached_property
    def _slip_allowance(self) -> Floats:
        """An object that slips in a grasp moves the fingers too. One moved in the log does not."""
        fingers_mm = [e for channel, e in self.errors.items() if channel.kind == "gripper_mm"]
        return _SLIP_FACTOR * np.max(fingers_mm, axis=0) if fingers_mm else np.zeros(1)

    def _unseen_bars(self, channel: Channel) -> Floats:
        """An object that the replay lacks can deflect an arm a little, and stop it altogether."""
        logged, bar = self.logged[channel], UNSEEN_CONTACT_BARS.get(channel.kind, 0.0)
        meant = errors_between({channel: logged[:-1]}, {channel: self.predicted[channel][1:]})
        undone = np.pad(meant[channel], (1, 0)) - motion(channel, logged)
        return self.contacts.is_unseen(channel) * (bar + np.clip(undone, 0, 2 * bar))

    def _jumps(self, scatter: Errors) -> Iterator[Finding]:
        for channel, touch in self.touch.items():
            errors = self.errors[channel]
            bars = single_step_bars(self.noise.bar(channel), errors, touch)
            bars = np.maximum(bars, self._unseen_bars(channel))
            bars = np.maximum(bars, _SCATTER_FACTOR * scatter.get(channel, 0.0))
            if channel.kind.startswith("object"):
                bars = np.maximum(bars, (touch != ContactLevel.FREE) * self._slip_allowance)
            rows = np.flatnonzero(errors[1:] > bars[1:]) + 1
            if len(rows):
                row = int(rows[0])
                more = f", and {len(rows) - 1} later steps miss too" if len(rows) > 1 else ""
                yield Finding(
                    row,
                    f"No action explains step {row}: {channel} is {channel.amount(errors[row])} "
                    f"from where one step leads (the bar is {channel.amount(bars[row])}){more}.",
                )
