"""The image check of a diagnosis, and the videos that a diagnosis draws."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from replay.core.episode import unchecked_images_note
from replay.core.errors import ReplayError, Unreadable, Unverifiable
from replay.core.findings import Finding, FindingKind
from replay.diagnosis.run import Diagnosis
from replay.diagnosis.trials import Trial
from replay.pipeline.job import Videos
from replay.pipeline.load import Loader
from replay.pipeline.results import add_finding
from replay.report.model import Cause


def _corrected(diagnosis: Diagnosis) -> dict[Trial, Trial]:
    """Map each explained trial to the same episode's trial with the corrections."""
    pairs = (
        zip(confirmed.declared, confirmed.corrected, strict=True)
        for confirmed in diagnosis.confirmations
    )
    return {declared: corrected for zipped in pairs for declared, corrected in zipped}


def image_causes(diagnosis: Diagnosis, loader: Loader) -> list[Cause]:
    """Check the frames of the first episode that has frames and trustworthy states."""
    corrected = _corrected(diagnosis)
    for trial in diagnosis.trials:
        trusted, result = corrected.get(trial, trial), trial.result
        if (
            trusted.result.verdict not in ("reproduced", "drifted", "unverifiable")
            or trusted.result.internal_error
        ):
            continue
        with suppress(Unreadable, Unverifiable):
            if trusted.assessment is None:
                episode = loader.episode(trial.entry, trial.entry.source.read(trial.entry.index))
            else:
                episode = trusted.assessment.replayer.episode
            if not episode.cameras:
                continue
            from replay.diagnosis.images.check import check_images, check_images_without_model

            if trusted.assessment is None:
                check = check_images_without_model(episode)
            else:
                check = check_images(trusted.assessment.replayer)
            placeholder = unchecked_images_note(episode.cameras)
            result.unchecked = [note for note in result.unchecked if note != placeholder]
            result.unchecked += [f"images: {note}" for note in check.unchecked]
            if check.causes:
                reason = f"The log contradicts itself. {check.causes[0].message}"
                add_finding(result, Finding(FindingKind.WRONG_IMAGES, None, reason))
            remarks = [*check.checked, *(f"not checked, {note}" for note in check.unchecked)]
            if remarks:
                diagnosis.notes.append(f"Frames of {result.id}: {'; '.join(remarks)}.")
            return [cause.model_copy(update={"episodes": [result.id]}) for cause in check.causes]
    return []


def draw_videos(diagnosis: Diagnosis, which: Videos, folder: Path) -> Iterator[str]:
    """Write a video of each episode, and yield a note for each that cannot be written.

    An explained episode is shown as declared and as corrected, side by side.
    """
    from replay.video.divergence import video_name, write_comparison_video, write_divergence_video

    corrected = _corrected(diagnosis)
    for trial in diagnosis.trials:
        result, better = trial.result, corrected.get(trial, trial)
        shown = trial.assessment or better.assessment
        if shown is None or (which == "failed" and result.verdict == "reproduced"):
            continue
        file = folder / video_name(result.position, result.id)
        messages = [cause.message for cause in diagnosis.causes if result.id in cause.episodes]
        cause = (
            " ".join(message.partition(". ")[0].rstrip(".") + "." for message in messages) or None
        )
        try:
            if cause and better is not trial and trial.assessment and better.assessment:
                first_row = better.assessment.replayer.episode.first_row
                first_row -= trial.assessment.replayer.episode.first_row
                write_comparison_video(trial.assessment, better.assessment, file, cause, first_row)
            else:
                write_divergence_video(shown, file, cause)
        except ReplayError as error:
            yield str(error)
        else:
            result.video = str(file)
