"""The history of each method's code hash, reconstructed from the stored requests."""

from collections.abc import Sequence

from harness.records.record import Request, TrialSpec

ABLATION_SEPARATOR = "-no-"


def get_ablation_root(method: str) -> str:
    """Return `X` for the methods `X`, `X-no-a` and `X-no-a-no-b`. Methods with the same root are related."""
    return method.partition(ABLATION_SEPARATOR)[0]


class CodeHistory:
    def __init__(self, requests: Sequence[Request]) -> None:
        """`requests` are in chronological order."""
        self._latest: dict[str, str] = {}
        self._recorded_at: dict[str, str] = {}
        self._related_code: dict[tuple[str, str], dict[str, str]] = {}
        for request in requests:
            settings = (row.setting for row in request.rows if "code" in row.setting.hashes)
            code_hashes = request.related_code | {setting.method: setting.hashes["code"] for setting in settings}
            self._latest |= code_hashes
            self._recorded_at |= dict.fromkeys(code_hashes, request.asked_at)
            for method, code in code_hashes.items():
                root = get_ablation_root(method)
                related = (name for name in self._latest if name != method and get_ablation_root(name) == root)
                self._related_code[method, code] = {name: self._latest[name] for name in related}

    def is_outdated(self, setting: TrialSpec, asked_at: str) -> bool:
        """Return whether a request after `asked_at` recorded a different code hash for `setting.method`."""
        has_later_request = "code" in setting.hashes and self._recorded_at.get(setting.method, "") > asked_at
        return has_later_request and self._latest[setting.method] != setting.hashes["code"]

    def get_related_code(self, setting: TrialSpec) -> dict[str, str]:
        """Return each related method's code hash at the latest time when the code of `setting` was current."""
        return self._related_code.get((setting.method, setting.hashes.get("code", "")), {})
