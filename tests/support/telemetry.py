"""What an operator's tools see: an OTLP/HTTP receiver, a scrape and a worker's log."""

import asyncio
import json
import threading
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from toolbridge import Client


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.raw = [], b""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def named(self, name):
        return sorted((span for span in self.spans if span.name == name), key=lambda span: span.start)

    @property
    def names(self):
        return Counter(span.name for span in self.spans)


class _Receiver(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.raw += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans += [
                SimpleNamespace(
                    name=span.name,
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    start=span.start_time_unix_nano,
                    end=span.end_time_unix_nano,
                    failed=span.status.code == span.status.STATUS_CODE_ERROR,
                    attributes=_plain(span.attributes),
                    service=_plain(batch.resource.attributes)["service.name"],
                )
                for scope in batch.scope_spans
                for span in scope.spans
            ]
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


def _plain(attributes):
    return {pair.key: _value(pair.value) for pair in attributes}


def _value(given):
    value = getattr(given, given.WhichOneof("value"))
    return [_value(item) for item in value.values] if given.HasField("array_value") else value


class Scrape:
    def __init__(self, address):
        with urllib.request.urlopen(f"http://{address}/metrics") as response:
            self.text = response.read().decode()
        self.samples = [s for family in text_string_to_metric_families(self.text) for s in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series with these labels, or `None` if there is none."""
        found = [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(sample.value for sample in found) if found else None


def logged(*workers):
    lines = [line for worker in workers for line in worker.log.read_text().splitlines()]
    return [json.loads(line) for line in lines]


async def stop(worker):
    worker.terminate()
    assert await asyncio.to_thread(worker.wait) == 0


def intercepted(client, interceptor):
    temporal = type(client.temporal)(**client.temporal.config() | {"interceptors": [interceptor]})
    return Client(temporal, client.settings)
