"""The peers' telemetry is turned off here, for this process and those that it starts."""

import os

os.environ.update(ORT_DISABLE_TELEMETRY="1", NNCF_CI="1")
