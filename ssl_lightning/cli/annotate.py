"""``ssl-lightning annotate``."""

import logging

from ssl_lightning.cli.lists import gather_lists
from ssl_lightning.errors import UsageError
from ssl_lightning.labeling.job import AnnotationJob
from ssl_lightning.labeling.job_files import TABLE
from ssl_lightning.labeling.report import refresh_report

log = logging.getLogger(__name__)


def annotate(
    folder: str,
    data_options: list[str],
    sheet: bool = False,
    trust_sheet: bool = False,
    answers: tuple[str, ...] = (),
    label_studio: str | None = None,
    class_folders: str | None = None,
    copy: bool = False,
    train: str | None = None,
    port: int = 0,
    no_browser: bool = False,
    review: bool = False,
    **job_options: float | str,
) -> None:
    """Open or start the job in ``folder``, and do what the flags ask for, or open its page."""
    options = job_options | _parse_data_options(data_options)
    has_errand = sheet or answers or label_studio or class_folders or train
    if review and has_errand:
        raise UsageError("--review opens the page, and does nothing else. Leave out the rest.")
    if copy and not class_folders:
        raise UsageError("--copy says how class folders are filled. Add --class_folders FOLDER.")
    job = AnnotationJob(folder, background=not has_errand, **options)  # type: ignore[arg-type]
    if not has_errand and (review or job.status().state != "done"):
        from ssl_lightning.labeling.page import serve  # only the page needs a server

        serve(job, port, browser=not no_browser)
        _tell_status(job)
        return
    for path in answers:
        job.read_answers(path, trust_sheet)
    todo = job.exchange_sheets(trust_sheet) if sheet else None
    refresh_report(job)
    _tell_status(job)
    if todo is not None:
        log.info("Fill in the column 'label' of %s ('?' skips a row), and call again.", todo)
    if label_studio is not None:
        job.write_label_studio(label_studio)
    if class_folders is not None:
        job.write_class_folders(class_folders, copy)
    if train is not None:
        job.fit(out=train, verbose=True)


def _tell_status(job: AnnotationJob) -> None:
    status = job.status()
    if status.state == "done":
        log.info("Done. %s\nThe table is %s.", status.reason, job.folder / TABLE)
        return
    progress = f"{status.human_labels:,} of {status.rows:,} rows have a person's label"
    if status.left is not None:
        progress += f", and about {status.left:,} more would finish with today's model"
    log.info("Round %s, %s: %s.\n%s", status.round, status.state, progress, status.reason)


def _parse_data_options(arguments: list[str]) -> dict[str, object]:
    """Those that were typed, as ``fit`` reads them."""
    if not arguments:
        return {}
    # These import Lightning, which a job's later calls do without.
    from jsonargparse import ArgumentError, ArgumentParser

    from ssl_lightning.cli.hints import explain
    from ssl_lightning.datamodules.source import SourceDataModule

    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_class_arguments(SourceDataModule, "data", skip={"views"})
    try:
        parsed = parser.parse_args(gather_lists(arguments), defaults=False)
    except ArgumentError as error:
        raise UsageError(explain(str(error), "annotate", arguments)) from error
    return parsed.as_dict().get("data", {})
