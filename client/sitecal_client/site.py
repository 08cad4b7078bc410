"""A site: requests in, answers out. Whatever goes wrong, only a fixed code leaves."""

import hashlib
import traceback

from sitecal_client.bags.features import FeatureSource
from sitecal_client.disclosure import Asked, DisclosureGate
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import Ledger
from sitecal_client.stages.check import joined, open_session
from sitecal_client.stages.registry import HANDLERS, STEPS
from sitecal_client.stages.session import Session
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol import wire
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.step import Step, SumStep, TellStep
from sitecal_shared.protocol.steps import Check, Introduce
from sitecal_shared.storage.atomic import write_bytes


class Site:
    def __init__(
        self, folder: SiteFolder, *, masked: bool = True, features: FeatureSource | None = None
    ) -> None:
        """`features` lets simulated sites share one index of the feature folder."""
        self._folder = folder
        self._settings = folder.settings()
        self._features = features
        self._gate = DisclosureGate(Ledger(folder.ledger), self._settings.policy, masked=masked)
        self._session: Session | None = None
        self._answered = ("", b"")

    def request_limit(self) -> int:
        return wire.request_limit(self._session.dimensions if self._session else None)

    def handle(self, message: bytes) -> bytes:
        """A request sent twice gets the same bytes, and is worked on once."""
        digest = hashlib.sha256(message).hexdigest()
        if self._answered[0] != digest:
            try:
                self._answered = digest, self._answer(message, digest)
            except Exception as error:
                return self._fail(error, digest)
        return self._answered[1]

    def _answer(self, message: bytes, digest: str) -> bytes:
        request, step = _read(message)
        asked = Asked(digest, request.counter)
        if isinstance(step, Check):
            if self._session and self._session.job == request.job:
                raise Refusal(Fault.ORDER, "The coordinator opened one job twice.")
            self._session = None  # frees the last study's bags first
            self._session = open_session(
                self._folder, self._settings, step, job=request.job, features=self._features
            )
            return self._gate.status(self._session, step, joined(self._session), asked)

        session = self._advance(request, step)
        if isinstance(step, SumStep):
            self._gate.admit(session, step)
            return self._gate.summand(session, step, HANDLERS[type(step)](session, step), asked)
        assert isinstance(step, TellStep)
        return self._gate.status(session, step, HANDLERS[type(step)](session, step), asked)

    def _advance(self, request: wire.Request, step: Step) -> Session:
        session = self._session
        if (
            session is None
            or request.job != session.job
            or request.counter <= session.counter
            or step.stage < session.stage
            or bool(session.members) == isinstance(step, Introduce)
        ):
            raise Refusal(Fault.ORDER, f"The coordinator sent '{step.name}' out of order.")
        try:
            wire.check_arrays(step, session.dimensions)
        except ValueError as error:
            raise Refusal(Fault.MALFORMED, f"In step '{step.name}', {error}.") from error
        session.counter, session.stage = request.counter, step.stage
        return session

    def _fail(self, error: Exception, digest: str) -> bytes:
        if isinstance(error, SitecalError):
            fault = error.fault if isinstance(error, Refusal) else Fault.INPUT
            detail = str(error)
        else:
            fault, detail = Fault.INTERNAL, "".join(traceback.format_exception(error))
        write_bytes(self._folder.last_error, detail.encode(errors="replace"))
        return self._gate.fault(fault, digest)


def _read(message: bytes) -> tuple[wire.Request, Step]:
    try:
        request, arrays = wire.unpack(message, wire.Request)
        return request, STEPS[request.step].model_validate({**request.arguments, **arrays})
    except (ValueError, KeyError) as error:
        raise Refusal(Fault.MALFORMED, f"The coordinator's request is malformed: {error}") from None
