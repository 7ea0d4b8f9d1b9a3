"""OpenGWAS's API, which trades a token for a study's signed address."""

import json
import os
import re
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from manygwas.errors import InputError
from manygwas.sumstats.downloads import UnreachableError, attempted, page
from manygwas.system.files import read_json, write_json

TOKEN_VARIABLE = "OPENGWAS_JWT"  # as in OpenGWAS's own clients
ADVICE = f"Make one at https://api.opengwas.io/profile/, and run with it in ${TOKEN_VARIABLE}."
ALLOWANCE_SECONDS = 600


def study(name: str, api: str, scratch: Path, patient: bool) -> tuple[str, dict[str, Any]]:
    """The address of its VCF, which lasts two hours, and its row of the table of studies."""
    files = _ask(api, "gwasinfo/files", name, scratch, patient)
    if not isinstance(files, dict) or not isinstance(files.get(name), list):
        raise InputError(f"OpenGWAS has no study '{name}' that this token may read. Check its ID.")
    pattern = r"https?://[^?\s]+\.vcf\.gz(\?\S*)?"
    if not (links := [one for one in map(str, files[name]) if re.fullmatch(pattern, one)]):
        raise InputError(f"OpenGWAS offers no VCF of '{name}'. Give a file from another source.")
    rows = _ask(api, "gwasinfo", name, scratch, patient)
    own = (row for row in rows if isinstance(row, dict) and row.get("id") == name)
    return links[0], next(own, {})


def _ask(api: str, call: str, name: str, scratch: Path, patient: bool) -> Any:
    # Requests beyond the allowance can get an account blocked, so a refusal holds all jobs back.
    pause, shown = scratch / "opengwas.json", f"{api}/{call}"
    body, headers = json.dumps({"id": [name]}).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(shown, body, headers)
    request.add_unredirected_header("Authorization", f"Bearer {_token()}")

    def post(timeout: float) -> Any:
        with suppress(FileNotFoundError):
            _require_allowance(read_json(pause)["until"])
        try:
            return json.loads(page(request, shown, timeout)) or []
        except HTTPError as error:
            if error.code == 429:
                wait = error.headers.get("Retry-After", "")
                until = time.time() + (int(wait) if wait.isdecimal() else ALLOWANCE_SECONDS)
                write_json(pause, {"until": until})
                _require_allowance(until)
            if error.code in (401, 403):
                raise UnreachableError(
                    f"OpenGWAS refused the token (status {error.code}). A token lasts 14 days. "
                    + ADVICE
                ) from None
            raise

    return attempted(post, shown, patient)


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]+", token):  # or the error of a bad header would show it
        problem = "has spaces or other stray characters" if token else "is not set"
        raise UnreachableError(f"OpenGWAS needs a token, and {TOKEN_VARIABLE} {problem}. {ADVICE}")
    return token


def _require_allowance(until: float) -> None:
    if (seconds := until - time.time()) > 0:
        raise UnreachableError(
            f"OpenGWAS's allowance is used up. Run again in {seconds // 60 + 1:.0f} minute(s): "
            "finished traits are kept."
        )
