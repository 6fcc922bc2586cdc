"""Files in, visits out."""

import gc

from hippofed_client.cohorts import oasis
from hippofed_client.cohorts.adni import ADNI
from hippofed_client.cohorts.aibl import AIBL
from hippofed_client.cohorts.bids import read_bids
from hippofed_client.cohorts.download import find_download, read_download
from hippofed_client.cohorts.qa import read_questions
from hippofed_client.cohorts.reports import attach_reports
from hippofed_client.cohorts.table import read_table_cohort
from hippofed_client.records import Records, describe_left_out
from hippofed_client.site_file import SiteFile
from hippofed_client.withdrawal import Withdrawn
from hippofed_model.errors import HippofedError

LAYOUTS = {"adni": [ADNI], "aibl": [AIBL], "oasis": [oasis.OASIS_1, oasis.OASIS_2, oasis.OASIS_3]}


def read_cohort(site: SiteFile) -> Records:
    records = read_records(site)
    if not records.visits:
        causes = describe_left_out(records.left_out, 10) if records.left_out else "It has no rows with a value to read."
        raise HippofedError(" ".join([f"Site {site.name} has no usable visit in {site.data}.", *records.notes, causes]))
    return records


def read_records(site: SiteFile) -> Records:
    """Read a site's files, even if they give no visit. People who have withdrawn leave no trace."""
    records, withdrawn = _read_files(site), Withdrawn.at(site.work_dir)
    if site.reports:
        attach_reports(records, site.reports, site)
    records.visits = [visit for visit in records.visits if visit.subject not in withdrawn]
    records.left_out = [item for item in records.left_out if item.subject not in withdrawn]
    return records


def _read_files(site: SiteFile) -> Records:
    collecting = gc.isenabled()
    gc.disable()  # it would go over millions of live objects again and again
    try:
        if site.cohort == "table":
            return read_table_cohort(site)
        if site.cohort == "qa":
            return read_questions(site)
        if site.cohort == "bids":
            return read_bids(site)
        if site.cohort == "oasis":
            site = site.model_copy(update={"diagnoses": {**oasis.DIAGNOSES, **site.diagnoses}})
        return read_download(site, find_download(site, LAYOUTS[site.cohort]))
    finally:
        if collecting:
            gc.enable()
