"""Finds out which setting or file a provider refuses, by asking again without it."""

from collections.abc import Collection, Iterator

from headrace.common.errors import HeadraceError
from headrace.common.messages import Request
from headrace.llm.providers.attachments import AcceptsFile, FileConverter
from headrace.llm.providers.failures import may_be_about_a_file, refused_setting
from headrace.llm.providers.recent import Recent

_REFUSAL_SECONDS = 3600


class Refusals:
    """What a provider's models have refused lately."""

    def __init__(self) -> None:
        self.settings: Recent[frozenset[str]] = Recent()
        self.files: Recent[bool] = Recent()


class Omissions:
    """What one call does without. Other calls learn of it only once that has helped."""

    def __init__(self, refusals: Refusals, model_id: str, accepts: AcceptsFile) -> None:
        self._refusals, self._model_id, self._accepts = refusals, model_id, accepts
        self._known = self.settings = refusals.settings.get(hash(model_id)) or frozenset()
        self.files = self._converter([])
        self._tried = set(self._known)
        self._suspects: Iterator[list[int]] | None = None
        self._first_refusal: HeadraceError | None = None

    def adapt_to(self, error: HeadraceError, request: Request) -> None:
        """Choose what the next attempt does without. Raises the error if nothing is left to try."""
        if setting := refused_setting(error, request):
            if setting not in self._tried:
                self._tried.add(setting)
                self.settings |= {setting}
                self.files = self._converter(self.files.withheld)
                return
            # The error only quotes the word, as from a customer's link.
            self.settings = self._known | (self.settings - {setting})
        if not (may_be_about_a_file(error) and (self.files.sent or self._suspects)):
            raise error
        self._suspects = self._suspects or self.files.suspects()
        self._first_refusal = self._first_refusal or error
        if not (withheld := next(self._suspects, [])):
            raise self._first_refusal from None
        self.files = self._converter(withheld)

    def remember(self) -> None:
        if self.settings != self._known:
            self._refusals.settings.put(hash(self._model_id), self.settings, _REFUSAL_SECONDS)
        for key in self.files.withheld:
            self._refusals.files.put(key, True, _REFUSAL_SECONDS)

    def _converter(self, withheld: Collection[int]) -> FileConverter:
        return FileConverter(self._accepts, self._refusals.files, self._model_id, withheld)
