"""What a diagnosis has to do with pictures: the logged frames, and its own videos."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from replay.core.episode import unchecked_images_note
from replay.core.errors import ReplayError, Unreadable, Unverifiable
from replay.core.findings import Finding, FindingKind
from replay.diagnosis.run import Diagnosis
from replay.diagnosis.trials import Case
from replay.pipeline.job import Videos
from replay.pipeline.load import Loader
from replay.pipeline.results import add_finding
from replay.report.model import Cause


def _corrected(diagnosis: Diagnosis) -> dict[Case, Case]:
    pairs = (zip(own.declared, own.corrected, strict=True) for own in diagnosis.verdicts)
    return {declared: corrected for own in pairs for declared, corrected in own}


def image_causes(diagnosis: Diagnosis, loader: Loader) -> list[Cause]:
    """Of the first episode that has frames, and states that can be trusted."""
    corrected = _corrected(diagnosis)
    for case in diagnosis.cases:
        own, result = corrected.get(case, case), case.result
        if (
            own.result.verdict not in ("reproduced", "drifted", "unverifiable")
            or own.result.internal_error
        ):
            continue
        with suppress(Unreadable, Unverifiable):
            if own.assessment is None:
                episode = loader.episode(case.entry, case.entry.source.read(case.entry.index))
            else:
                episode = own.assessment.replayer.episode
            if not episode.cameras:
                continue
            from replay.diagnosis.images.check import check_images, check_images_without_model

            if own.assessment is None:
                check = check_images_without_model(episode)
            else:
                check = check_images(own.assessment.replayer)
            placeholder = unchecked_images_note(episode.cameras)
            result.unchecked = [note for note in result.unchecked if note != placeholder]
            result.unchecked += [f"images: {note}" for note in check.unchecked]
            if check.causes:
                reason = f"The log contradicts itself. {check.causes[0].message}"
                add_finding(result, Finding(FindingKind.WRONG_IMAGES, None, reason))
            said = [*check.checked, *(f"not checked, {note}" for note in check.unchecked)]
            if said:
                diagnosis.notes.append(f"Frames of {result.id}: {'; '.join(said)}.")
            return [cause.model_copy(update={"episodes": [result.id]}) for cause in check.causes]
    return []


def draw_videos(diagnosis: Diagnosis, which: Videos, folder: Path) -> Iterator[str]:
    """Declared and corrected side by side, where there are both. Yields why one is not drawn."""
    from replay.video.divergence import video_name, write_comparison_video, write_divergence_video

    corrected = _corrected(diagnosis)
    for case in diagnosis.cases:
        result, better = case.result, corrected.get(case, case)
        shown = case.assessment or better.assessment
        if shown is None or (which == "failed" and result.verdict == "reproduced"):
            continue
        file = folder / video_name(result.position, result.id)
        said = [cause.message for cause in diagnosis.causes if result.id in cause.episodes]
        cause = " ".join(message.partition(". ")[0].rstrip(".") + "." for message in said) or None
        try:
            if cause and better is not case and case.assessment and better.assessment:
                first_row = better.assessment.replayer.episode.first_row
                first_row -= case.assessment.replayer.episode.first_row
                write_comparison_video(case.assessment, better.assessment, file, cause, first_row)
            else:
                write_divergence_video(shown, file, cause)
        except ReplayError as error:
            yield str(error)
        else:
            result.video = str(file)
