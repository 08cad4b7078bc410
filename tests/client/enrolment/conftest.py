from tests.server.enrolment.conftest import coordinator as coordinator
from tests.server.enrolment.conftest import superlink as superlink
