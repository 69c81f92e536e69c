"""Dataflow jobs built with no service and no authentication, and a stand-in for its API."""

import http.server
import json
import threading
from dataclasses import dataclass, field
from pathlib import Path

import pytest

# For `python -c`, in the environment to be tried. Prints the class of every DoFn.
UNPICKLE_ALL = """
import sys
from apache_beam.coders import coders
from apache_beam.internal import pickler
from apache_beam.portability.api import beam_runner_api_pb2 as api

with open(sys.argv[1], "rb") as file:
    components = api.Pipeline.FromString(file.read()).components
for coder in components.coders.values():
    if coder.spec.urn == "beam:coder:pickled_python:v1":
        coders.deserialize_coder(coder.spec.payload)
for transform in components.transforms.values():
    if transform.spec.urn == "beam:transform:pardo:v1":
        do_fn = api.ParDoPayload.FromString(transform.spec.payload).do_fn
        if do_fn.urn == "beam:dofn:pickled_python_info:v1":
            print(type(pickler.loads(do_fn.payload)[0]).__name__)
import beam_tfio
print(beam_tfio.__file__)
"""


@dataclass
class Service:
    endpoint: str
    staging: Path
    state: str = "JOB_STATE_DONE"
    error: str = ""
    requests: list = field(default_factory=list)

    @property
    def flags(self):
        # With an endpoint on localhost, Beam takes a local directory for staging.
        return [
            "--runner=DataflowRunner",
            "--project=some-project",
            "--region=europe-west1",
            f"--dataflow_endpoint={self.endpoint}",
            f"--temp_location={self.staging}",
            "--no_auth",
            "--experiments=disable_logging_submission_environment",
        ]

    @property
    def template_flags(self):
        return [*self.flags, f"--template_location={self.staging / 'job.json'}"]


class _Api(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        service, path = self.server.service, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests.append((self.command, path, dict(self.headers), body))
        if self.command == "PUT":
            service.state = "JOB_STATE_CANCELLED"
        answer = {"id": "job-1", "name": "job", "location": "europe-west1"}
        if path.endswith("/messages") and service.error:
            message = {"id": "1", "time": "2030-01-01T00:00:00Z", "messageText": service.error}
            answer = {"jobMessages": [message | {"messageImportance": "JOB_MESSAGE_ERROR"}]}
        elif self.command != "POST":
            answer["currentState"] = service.state
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def dataflow(tmp_path):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Api)
    server.service = Service(f"http://localhost:{server.server_port}", tmp_path / "staging")
    server.service.staging.mkdir()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server.service
    server.shutdown()
    server.server_close()
