"""The gRPC server: one warm model, one diagnosis at a time, and nothing kept of a patient afterwards."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import ParseDict
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from hippofed_client.diagnosis import diagnose
from hippofed_client.service import is_loopback
from hippofed_model.clinical.measures import as_name
from hippofed_model.deployment.processes import stop_signal
from hippofed_model.devices import resolve_device
from hippofed_model.errors import HippofedError
from hippofed_model.progress import log
from hippofed_model.saved_model import load_model

SERVICE = "hippofed.v1.Diagnosis"
MAX_MESSAGE_BYTES = 4 << 20
MAX_REQUESTS = 8
MAX_SECONDS = 600
SUFFIXES = (".nii.gz", ".nii", ".mgz", ".dcm")
"""In the order of ScanFormat."""

messages, services = grpc.protos_and_services("hippofed_client/service/diagnosis.proto")


@dataclass(frozen=True)
class Tls:
    """The server's certificate and key, and the authority that signs its clients' certificates."""

    certificate: Path
    key: Path
    client_ca: Path


class Diagnosis:
    def __init__(self, run: Path, device: str, max_scan_bytes: int) -> None:
        load_model(run, resolve_device(device))  # now, so that the first patient does not wait for it
        self._run, self._device, self._max_scan_bytes = run, device, max_scan_bytes
        self._places = threading.BoundedSemaphore(MAX_REQUESTS)
        self._model_lock = threading.Lock()

    def Diagnose(self, requests: Iterator[Any], context: Any) -> Any:
        if not self._places.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{MAX_REQUESTS} requests are waiting. Try again later.")
        deadline = threading.Timer(MAX_SECONDS, context.cancel)  # a stalled upload must not keep its place
        deadline.daemon = True
        deadline.start()
        try:
            with tempfile.TemporaryDirectory(prefix="hippofed-") as folder:
                return self._answer(requests, context, Path(folder))
        finally:
            deadline.cancel()
            self._places.release()

    def _answer(self, requests: Iterator[Any], context: Any, folder: Path) -> Any:
        first = next(requests, None)
        if first is None or not first.HasField("patient") or first.patient.scan_format not in range(len(SUFFIXES)):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Begin with a Patient that has a known scan_format.")
        assert first is not None
        patient = first.patient
        if any(as_name(key) in ("scan", "label_map") for key in patient.clinical):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Stream the scan's bytes. The server opens no paths.")

        scan = folder / f"scan{SUFFIXES[patient.scan_format]}"
        with scan.open("wb") as file:
            for request in requests:
                if request.HasField("patient"):
                    context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Send one Patient in each call.")
                if file.tell() + len(request.scan_chunk) > self._max_scan_bytes:
                    message = f"The scan is larger than the server's limit of {self._max_scan_bytes >> 20} MiB."
                    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
                file.write(request.scan_chunk)
        try:
            with self._model_lock:
                given = scan if scan.stat().st_size else None
                case = diagnose(self._run, dict(patient.clinical), given, aligned=patient.aligned, device=self._device)
        except HippofedError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error).replace(str(scan), "The scan")[:2000])
        return ParseDict(case.as_json(), messages.Report(), ignore_unknown_fields=True)


def serve(run: Path, host: str, port: int, tls: Tls | None, *, device: str, max_scan_mib: int) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    if tls is None and not is_loopback(host):
        raise HippofedError(
            f"Reports are patient data, so serving on {host} needs TLS with client certificates. "
            "Give --cert, --key and --client-ca, or leave out --bind."
        )
    options = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.so_reuseport", 0)]
    server = grpc.server(
        ThreadPoolExecutor(2 * MAX_REQUESTS), options=options, maximum_concurrent_rpcs=8 * MAX_REQUESTS
    )
    services.add_DiagnosisServicer_to_server(Diagnosis(run, device, max_scan_mib << 20), server)
    status = health.HealthServicer()
    status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)

    address = f"[{host}]" if ":" in host else host
    try:
        if tls is None:
            port = server.add_insecure_port(f"{address}:{port}")
        else:
            own = [(tls.key.read_bytes(), tls.certificate.read_bytes())]
            credentials = grpc.ssl_server_credentials(own, tls.client_ca.read_bytes(), require_client_auth=True)
            port = server.add_secure_port(f"{address}:{port}", credentials)
    except RuntimeError:
        remedy = "Choose another --port" + ", and check that the key and certificates are matching PEM files" * bool(
            tls
        )
        raise HippofedError(f"Cannot listen on {address}:{port}. {remedy}.") from None

    stopping = stop_signal()
    server.start()
    log.info("Serving %s on %s:%d", SERVICE, address, port)
    stopping.wait()
    status.enter_graceful_shutdown()
    server.stop(grace=30).wait()
