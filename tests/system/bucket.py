"""SeaweedFS on loopback, and a proxy before it that fails as S3's manual says that S3 may."""

import http.client
import http.server
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

from harness import wait_until

KEY, SECRET = "AKIABELAYTEST", "belay/test+secret-0123456789"


def installed_weed():
    place = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "belay/seaweedfs"
    if not (place / "bin/weed").exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", place, "-c", "conda-forge", "seaweedfs"], check=True)
    return place / "bin/weed"


def free_ports(count):
    """Below those that the kernel gives out, so that no other test's connection takes one meanwhile."""
    ports = []
    for port in range(20000 + os.getpid() % 500 * 20, 32000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) != 0:
                ports.append(port)
        if len(ports) == count:
            return ports


class Seaweed:
    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="belay-s3-"))
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (self.root / "s3.json").write_text(json.dumps({"identities": [user]}))
        names = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = free_ports(len(names))
        self.port = ports[0]
        options = [f"{name}={port}" for name, port in zip(names, ports)]
        options += ["-ip=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        options += ["-dir=.", "-master.volumeSizeLimitMB=1000", "-volume.max=64", "-volume.minFreeSpace=100MiB"]
        options += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.peers=none"]
        with open(self.root / "log", "w") as log:
            command = [installed_weed(), "server", *options]
            self.server = subprocess.Popen(command, cwd=self.root, stdout=log, stderr=log)
        wait_until(lambda: self.call("PUT", "", check=False) is not None, "SeaweedFS")

    def call(self, method, key, body=None, check=True):
        """By curl's own signing, which shares no code with Belay's."""
        command = ["curl", "-sf", "-X", method, "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{KEY}:{SECRET}"]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Type: text/plain", "--noproxy", "*"]
        command += [*(["--data-binary", "@-"] if body is not None else []), f"http://127.0.0.1:{self.port}/jobs{key}"]
        done = subprocess.run(command, input=body, capture_output=True, check=check)
        return done.stdout if done.returncode == 0 else None

    def names(self, prefix):
        listing = self.call("GET", f"?list-type=2&prefix={quote(prefix + '/', safe='')}").decode()
        return sorted(key[len(prefix) + 1:] for key in re.findall("<Key>(.*?)</Key>", listing))

    def uploads(self, prefix):
        return self.call("GET", f"?prefix={quote(prefix + '/', safe='')}&uploads=").count(b"<Upload>")

    def close(self):
        self.server.kill()
        self.server.wait()
        shutil.rmtree(self.root)


def error(status, code):
    return status, f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>As a test</Message></Error>".encode()


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body, headers=(), cut=False):
        self.send_response(status)
        for name, value in headers:
            if name.lower() in ("etag", "content-range"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def ask(self, path, body):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, path, body, dict(self.headers))
        response = upstream.getresponse()
        answer = response.status, response.read(), response.getheaders()
        upstream.close()
        return answer

    def give_page(self, query):
        """A page may have fewer keys than were asked for."""
        whole = self.server.seaweed.call("GET", f"?list-type=2&prefix={quote(query['prefix'][0], safe='')}").decode()
        first = int(query.get("continuation-token", ["0"])[0].removeprefix("a/+&="))
        entries = re.findall("<Contents>.*?</Contents>", whole)[first:]
        more = f"true</IsTruncated><NextContinuationToken>a/+&amp;={first + 2}</NextContinuationToken>"
        head = f"<IsTruncated>{more if len(entries) > 2 else 'false</IsTruncated>'}"
        self.answer(200, f"<ListBucketResult>{head}{''.join(entries[:2])}</ListBucketResult>".encode())

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = parse_qs(urlsplit(self.path).query)
        self.server.seen.append((self.command, self.path, len(body)))
        fault = self.server.fault(self.command, self.path)
        if isinstance(fault, tuple):
            self.answer(*fault)
        elif fault == "lost":  # it takes effect, and the answer never comes
            self.ask(self.path, body)
            self.close_connection = True
        elif self.server.pages and "list-type" in query:
            self.give_page(query)
        else:
            self.answer(*self.ask(self.path, body), cut=fault == "cut")

    do_GET = do_PUT = do_POST = do_DELETE = serve


class Proxy(http.server.ThreadingHTTPServer):
    """`fault` gives None, an error(), "lost" or "cut" for each request."""

    request_queue_size = 128

    def __init__(self, seaweed):
        super().__init__(("127.0.0.1", 0), Relay)
        self.seaweed, self.upstream, self.seen, self.pages = seaweed, seaweed.port, [], False
        self.fault = lambda method, path: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        pass  # a client was killed
