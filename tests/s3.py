"""A real S3 server on loopback: SeaweedFS."""

import json
import os
import shutil
import signal
import subprocess
import uuid
from contextlib import suppress

from helpers import ROOT, eventually

from gcl_core.flows.servers import LOOPBACK, answers, free_port

PROGRAM = shutil.which("weed") or shutil.which("weed", path=ROOT / ".venv" / "seaweedfs" / "bin")
KEY, SECRET = "gcl-test", "not-for-logs-7f3a9c"


class S3:
    def __init__(self, folder):
        self.folder = folder
        services = ("master", "volume", "filer", "s3")
        self.ports = {f"{service}.port{kind}": free_port() for service in services for kind in ("", ".grpc")}
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self.ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        user = {"name": "gcl", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = {"dir": self.folder, "ip": LOOPBACK, "ip.bind": LOOPBACK, "s3": "true", "s3.config": "s3.json"}
        options |= {"master.telemetry": "false", "s3.port.iceberg": 0, "master.electionTimeout": "200ms"}
        options |= {"master.volumeSizeLimitMB": 1024, "volume.max": 200, **self.ports}
        command = [PROGRAM, "server", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, start_new_session=True)
        eventually(lambda: self.process.poll() is not None or answers(self.env["AWS_ENDPOINT_URL"]))
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def new_bucket(self):
        import boto3

        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        client = boto3.client("s3", endpoint_url=self.env["AWS_ENDPOINT_URL"], **keys)
        client.create_bucket(Bucket=(name := f"b{uuid.uuid4().hex[:12]}"))
        return f"s3://{name}"
