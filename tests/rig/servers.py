"""Servers on free loopback ports."""

import http.server
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress

import yaml

from rig import ROOT, eventually, need

HOST = "127.0.0.1"
CAMERA_PASSWORD = "p@ss#w!rd+1"


def program(name):
    places = [
        ROOT / ".tools/servers/bin",
        ROOT / ".tools/servers/sbin",
        os.environ["PATH"],
        "/usr/sbin",
    ]
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    hint = "micromamba create -y -p ./.tools/servers -c conda-forge mosquitto mediamtx"
    return need(found, f"{name} is not installed: {hint}")


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def free_udp_ports():
    """An even port and the next, as RTP and RTCP want them."""
    while True:
        port = free_port() & ~1
        rtp, rtcp = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        with rtp, rtcp, suppress(OSError):
            rtp.bind((HOST, port))
            rtcp.bind((HOST, port + 1))
            return port, port + 1


def self_signed():
    """A camera's certificate: nobody trusts its issuer, and it names another host."""
    import trustme  # the benchmarks use this module where the test extra is not installed

    return trustme.CA().issue_cert("camera.invalid")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Program:
    """A process that can be stopped, frozen and started again."""

    port = None

    def __init__(self, command, log):
        self.command, self.log, self.process = command, log, None
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.log.parent
            )
        if self.port:
            # A server in Python compiles all of itself at its first start.
            eventually(lambda: listening(self.port) or self.process.poll() is not None, seconds=180)
            assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def shut_down(self):
        self.process.terminate()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Mosquitto(Program):
    def __init__(self, folder, *settings, users=None):
        self.port = free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        # As root it would otherwise become a user who cannot read the test's folder.
        lines = [
            "user root",
            "max_queued_messages 100000",
            f"listener {self.port} {HOST}",
            *settings,
        ]
        lines.append(f"allow_anonymous {'false' if users else 'true'}")
        if users:
            passwords = folder / "passwords"
            passwords.touch(0o600)
            for user in users.items():
                subprocess.run([program("mosquitto_passwd"), "-b", passwords, *user], check=True)
            lines.append(f"password_file {passwords}")
        file = folder / f"mosquitto-{self.port}.conf"
        file.write_text("\n".join(lines) + "\n")
        super().__init__([program("mosquitto"), "-c", file], file.with_suffix(".log"))


class RtspServer(Program):
    """Anybody may read a path, except `locked`, which is for admin."""

    def __init__(self, folder, **more):
        self.port = free_port()
        anybody = [{"action": "publish"}, {"action": "read", "path": "~^cam"}]
        admin = [{"action": "read", "path": "locked"}]
        settings = {
            "rtspAddress": f"{HOST}:{self.port}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "authInternalUsers": [
                {"user": "any", "permissions": anybody},
                {"user": "admin", "pass": CAMERA_PASSWORD, "permissions": admin},
            ],
            "paths": {"all_others": {}},
            **more,
        }
        file = folder / "mediamtx.yml"
        file.write_text(yaml.safe_dump(settings))
        super().__init__([program("mediamtx"), file], file.with_suffix(".log"))

    def url(self, path="cam", login=""):
        return f"rtsp://{login}{HOST}:{self.port}/{path}"

    def publish(self, clip, path="cam", start=None, delay=0):
        """`start` and `delay` are for the two streams of one camera: see rtsp_camera.py."""
        marker = f"is publishing to path '{path}'"
        before = self.log.read_text().count(marker)
        command = [sys.executable, ROOT / "tests/rig/rtsp_camera.py", clip, self.url(path)]
        command += [str(start), str(delay)] if start else []
        camera = Program(command, self.log.with_name(path.replace("/", "-") + ".log"))
        eventually(lambda: self.log.read_text().count(marker) > before)
        return camera


class MediaServer(RtspServer):
    """It also serves each path by RTSP over UDP and TLS, RTMP, RTMPS and SRT."""

    def __init__(self, folder, **more):
        pem = folder / "camera.pem"
        self_signed().private_key_and_cert_chain_pem.write_to_path(pem)
        self.ports = {scheme: free_port() for scheme in ("rtsps", "rtmp", "rtmps")}
        self.ports["srt"] = free_udp_ports()[0]
        rtp, rtcp, srtp, srtcp = *free_udp_ports(), *free_udp_ports()
        ports = self.ports | {"rtp": rtp, "rtcp": rtcp, "srtp": srtp, "srtcp": srtcp}
        settings = {f"{name}Address": f"{HOST}:{port}" for name, port in ports.items()}
        settings |= {"rtspTransports": ["udp", "tcp"], "rtmp": True, "srt": True}
        for name in ("rtsp", "rtmp"):
            settings[f"{name}Encryption"] = "optional"
            settings[f"{name}ServerKey"] = settings[f"{name}ServerCert"] = str(pem)
        super().__init__(folder, **settings | more)
        self.ports["rtsp"] = self.port
        eventually(lambda: "[SRT] listener opened" in self.log.read_text())

    def at(self, scheme, rest="/cam", login=""):
        return f"{scheme}://{login}{HOST}:{self.ports[scheme]}{rest}"


class WebServer(http.server.ThreadingHTTPServer):
    """Answers every GET with `respond(request)`."""

    def __init__(self, respond, tls=False):
        self.requests = []
        self.stopping = threading.Event()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.server.requests.append(self.path)
                with suppress(ConnectionError, ssl.SSLError):
                    respond(self)

            def reply(self, status=200, body=b"", **headers):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name.replace("_", "-"), str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        super().__init__((HOST, 0), Handler)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self_signed().configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class RawServer:
    """Answers each piece that it receives with `respond(bytes)`. With None it hangs up."""

    def __init__(self, respond):
        self._respond = respond
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._talk, args=[connection], daemon=True).start()

    def _talk(self, connection):
        with connection, suppress(OSError):
            while (said := connection.recv(65536)) and (answer := self._respond(said)) is not None:
                connection.sendall(answer)

    def stop(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class TcpRelay:
    """A TCP relay that can be cut, unplugged, slowed down, or left half open."""

    def __init__(self, port):
        self._target = (HOST, port)
        self._listener = socket.create_server((HOST, 0))
        self._ends, self._dead = [], set()
        self.plugged = True
        self.bytes_a_second = None
        self.url = f"mqtt://{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.socket()
                if not self.plugged or far.connect_ex(self._target):
                    near.close()
                    far.close()
                    continue
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._ends += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(4096):
                if self.bytes_a_second:
                    time.sleep(len(data) / self.bytes_a_second)
                if source not in self._dead:
                    sink.sendall(data)
        with suppress(OSError):
            if source not in self._dead:
                sink.shutdown(socket.SHUT_WR)

    def blackhole(self):
        """The open connections carry nothing more, and neither end is told. New ones work."""
        self._dead.update(self._ends)

    def unplug(self):
        self.plugged = False
        self.cut()

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def stop(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
