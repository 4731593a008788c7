"""Clients of an agent's web server that share no code with it."""

import http.client
import json
import re
from collections import defaultdict
from urllib.parse import urlsplit

import cv2
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from rig import eventually
from rig.subscriber import strict_json


class HttpClient:
    def __init__(self, url, tls=None, agent=None):
        self.url, self.port, self.tls, self.agent = url, urlsplit(url).port, tls, agent

    @classmethod
    def of(cls, agent, tls=None):
        found = eventually(lambda: re.search(r'"(https?://[^"]+)".*web page is', agent.log))
        return cls(found[1], tls, agent)

    def get(self, path, token=None, **headers):
        """The response, with its `text`."""
        place = "127.0.0.1", self.port
        client = (
            http.client.HTTPSConnection(*place, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(*place)
        )
        login = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            client.request("GET", path, headers=headers | login)
            response = client.getresponse()
            response.text = response.read().decode()
        finally:
            client.close()
        return response

    def samples(self, token=None):
        families = text_string_to_metric_families(self.get("/metrics", token).text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, token=None, **labels):
        """The sum of those that have these labels."""
        found = [s for s in self.samples(token) if s.name == f"falconet_{name}"]
        return sum(s.value for s in found if labels.items() <= s.labels.items())


class PageClient:
    """Speaks as the page does."""

    def __init__(self, web, token="", **more):
        self.socket = connect(f"ws{web.url[4:]}live", ssl=web.tls, proxy=None, **more)
        self.topics, self.received, self.everything = {}, defaultdict(list), ""
        self.send("hello", token=token)

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def watch(self, camera, model=None):
        self.send("watch", views={camera: {"model": model}})

    def receive(self, confirm=True):
        data = self.socket.recv(30)
        if isinstance(data, str):
            news = strict_json(data)
            self.everything += data
            if news["type"] == "yaml":
                self.received["yaml"].append(news)
                return
            self.topics |= news["topics"]
            self.received["event"] += news["events"]
            self.received["answer"] += [news["answer"]] if news["answer"] else []
            self.received["news"].append(news)
            return
        end = 4 + int.from_bytes(data[:4])
        header = strict_json(data[4:end])
        jpeg = np.frombuffer(data[end:], np.uint8)
        header["picture"] = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB) if jpeg.size else None
        self.received[header["type"]].append(header)
        if header["type"] == "frame" and confirm:
            self.send("shown", camera=header["camera"])

    def next(self, kind, count=1, that=lambda _: True, confirm=True):
        start = len(self.received[kind])

        def enough():
            self.receive(confirm)
            found = list(filter(that, self.received[kind][start:]))
            return len(found) >= count and found

        return eventually(enough, 60)

    def drawing(self, camera):
        """Its shapes, as in the last layout that was received."""
        while "layout" not in self.topics:
            self.receive()
        cameras = {entry["name"]: entry["drawing"] for entry in self.topics["layout"]["cameras"]}
        return cameras.get(camera, {})

    def draw(self, camera, **shapes):
        """Each kind has the points of its shapes by name. None deletes a shape."""
        known, edits = self.drawing(camera), []
        for kind, named in shapes.items():
            for name, points in named.items():
                old = known.get(kind, {}).get(name)
                before = {"old": name, "version": old["version"]} if old else {}
                after = {"name": name, "keys": {"points": points}} if points else {}
                edits.append({"kind": kind, **before, **after})
        self.send("draw", camera=camera, edits=edits)
        return self.next("answer", that=lambda answer: answer["status"] != "pending")[0]

    def close_code(self):
        """The code with which the agent closes."""
        try:
            eventually(self.receive)
        except ConnectionClosed as closed:
            return closed.rcvd.code

    def stop(self):
        self.socket.close()
