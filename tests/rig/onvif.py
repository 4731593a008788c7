"""ONVIF devices on loopback: ipycam, which somebody else wrote, and a scripted one for faults.

ipycam's own `IPCamera` listens on every interface and announces itself by multicast. So only its
HTTP handler and its ONVIF service are started here. Its discovery runs only in a namespace.
"""

import hashlib
import http.server
import importlib
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from xml.sax.saxutils import escape

from uv import find_uv_bin

from rig import ROOT, need
from rig.servers import HOST

IPYCAM = "ipycam==1.3.0"


def ipycam():
    """It is only unpacked, because it asks for an OpenCV that would replace ours."""
    kept = ROOT / "build" / IPYCAM.replace("==", "-")
    if not kept.is_dir():
        kept.parent.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=kept.parent) as scratch:
            command = [find_uv_bin(), "pip", "install", "--no-deps", "--no-build", IPYCAM]
            command += ["--python", sys.executable, "--target", f"{scratch}/new"]
            done = subprocess.run(command, capture_output=True, text=True)
            need(done.returncode == 0, f"cannot download {IPYCAM}: {done.stderr[-300:]}")
            with suppress(OSError):  # another test was faster
                Path(scratch, "new").rename(kept)
    if str(kept) not in sys.path:
        sys.path.append(str(kept))
    return importlib.import_module("ipycam")


class _Server(http.server.ThreadingHTTPServer):
    def __init__(self, handler, host):
        super().__init__((host, 0), handler)
        self.address = f"{host}:{self.server_port}"
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class Ipycam(_Server):
    """`settings` are those of its CameraConfig. `logins` has the verdict on each token."""

    def __init__(self, host=HOST, **settings):
        package = ipycam()
        self.logins = logins = []

        class Service(package.ONVIFService):
            def verify_usernametoken(self, body):
                verdict = super().verify_usernametoken(body)
                if "UsernameToken" in body:
                    logins.append(verdict)
                return verdict

        self.config = package.CameraConfig(**{"local_ip": host} | settings)
        self.service = Service(self.config)
        camera = SimpleNamespace(config=self.config, onvif=self.service)
        super().__init__(type("Handler", (package.IPCameraHTTPHandler,), {"camera": camera}), host)
        self.config.onvif_port = self.server_port


def envelope(body):
    spaces = 'xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:t="urn:test"'
    return f"<s:Envelope {spaces}><s:Body>{body}</s:Body></s:Envelope>"


def fault(text):
    return envelope(f"<s:Fault><s:Reason><s:Text>{escape(text)}</s:Text></s:Reason></s:Fault>")


class ScriptedRecorder(_Server):
    """A Media2 device. `streams` has a source, a width, a height and a URL for each profile.

    `answers` replaces the answer to an operation: with a status, a text and headers, or with a
    function of the handler. With a `password`, it asks for HTTP Digest.
    """

    def __init__(self, streams=(), password=None, host=HOST, **answers):
        self.streams, self.password, self.answers = streams, password, answers
        self.requests, self.logins = [], []
        super().__init__(_ScriptedHandler, host)

    def usual_answer(self, operation, request):
        if operation == "GetServices":
            spaces = {"device": "ver10/device", "media2": "ver20/media"}
            return "".join(
                f"<t:Service><t:Namespace>http://www.onvif.org/{space}/wsdl</t:Namespace>"
                f"<t:XAddr>http://{self.address}/{path}</t:XAddr></t:Service>"
                for path, space in spaces.items()
            )
        if operation == "GetProfiles":
            return "".join(
                f'<t:Profiles token="{n}"><t:Configurations><t:VideoSource token="v{source}">'
                f"<t:SourceToken>{source}</t:SourceToken></t:VideoSource><t:VideoEncoder>"
                f"<t:Encoding>H265</t:Encoding><t:Resolution><t:Width>{width}</t:Width><t:Height>"
                f"{height}</t:Height></t:Resolution></t:VideoEncoder></t:Configurations></t:Profiles>"
                for n, (source, width, height, _) in enumerate(self.streams)
            )
        if operation == "GetStreamUri":
            url = self.streams[int(re.search(r"ProfileToken>(\d+)", request)[1])][3]
            return f"<t:Uri>{escape(url)}</t:Uri>"
        return ""


class _ScriptedHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        operation, server = re.search(r"Body><\w+:(\w+)", self.body)[1], self.server
        server.requests.append(f"{self.headers}{self.body}")
        answer = server.answers.get(operation)
        with suppress(ConnectionError):
            if server.password and not self._has_login():
                self.reply(401, "", {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'})
            elif callable(answer):
                answer(self)
            else:
                self.reply(*answer or (200, envelope(server.usual_answer(operation, self.body))))

    def _has_login(self):
        """RFC 7616, section 3.4.1."""
        if not (header := self.headers["Authorization"]):
            return False
        given = dict(re.findall(r'(\w+)="?([^",]*)', header))

        def md5(*parts):
            return hashlib.md5(":".join(parts).encode()).hexdigest()

        secret, request = md5("admin", "r", self.server.password), md5("POST", self.path)
        expected = md5(secret, "n", given["nc"], given["cnonce"], "auth", request)
        self.server.logins.append(given["response"] == expected)
        return self.server.logins[-1]

    def reply(self, status, text, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
