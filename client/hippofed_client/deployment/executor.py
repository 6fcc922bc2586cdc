"""Answers the SuperNode's tasks with the installed ClientApp, which stays warm. It uses Flower's private names.

Flower's own executor would start a process for each message, and import whatever bundle came with it.
"""

import io
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.serde import context_from_proto
from flwr.proto import runtime_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError, pull_and_inflate_object_from_tree
from flwr.supercore.interceptors.http import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.runtime.run_clientapp import push_message

from hippofed_client.app import client_app
from hippofed_client.deployment.connection import service_folder
from hippofed_client.deployment.hospital import Hospital
from hippofed_client.model_slot import ModelSlot
from hippofed_client.site_file import load_site_file
from hippofed_model.devices import resolve_devices
from hippofed_model.errors import HippofedError
from hippofed_model.progress import log

BUNDLE_REFUSED = 100
NOT_RECORDED = 101


def main() -> None:
    try:
        file = load_site_file(Path(sys.argv[1]))
        app = client_app(Hospital(file, ModelSlot(*resolve_devices(file.device))))
    except (HippofedError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)
    url, secret = f"http://{sys.argv[2]}", (service_folder(file) / "superexec.secret").read_bytes()
    proof = SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"})
    # Plain HTTP on loopback: `verify` only spares loading the system's certificates for each task.
    supernode = RuntimeHttpClient(url, interceptors=[proof], verify=False)
    busy = time.monotonic()
    while True:
        # These errors mean that the SuperNode has dropped the task or restarted. The server then sends it again.
        with suppress(httpx.HTTPError, ObjectPullError):
            if token := supernode.AcquireTask(
                runtime_pb2.AcquireTaskRequest(supported_task_types=["flwr-clientapp"])
            ).token:
                with RuntimeHttpClient(url, interceptors=[RuntimeTokenHttpInterceptor(token)], verify=False) as client:
                    _serve(client, app)
                busy = time.monotonic()
        time.sleep(min(0.5, 0.03 + (time.monotonic() - busy) / 30))


def _serve(client: RuntimeHttpClient, app: ClientApp) -> None:
    def beat() -> bool:
        with suppress(httpx.HTTPError):
            client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())
        return True

    heartbeat = HeartbeatSender(beat)
    heartbeat.start()
    try:
        task = client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        context = context_from_proto(task.context)
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = task.task_id, context.run_id, context.node_id
        push_message(client, _reply(app, _receive(client, context), context, task.fab.content), context)
        client.PushTaskOutput(runtime_pb2.PushTaskOutputRequest(sub_status="completed"))
    finally:
        heartbeat.stop()


def _receive(client: RuntimeHttpClient, context: Context) -> Message:
    """A task is announced while its message is still downloading. Flower's own wait for that backs off by seconds."""
    while not (trees := client.PullMessages(runtime_pb2.PullAppMessagesRequest()).message_object_trees):
        time.sleep(0.01)
    node = Node(node_id=context.node_id)
    message = pull_and_inflate_object_from_tree(
        trees[0],
        calls.make_pull_object_fn_protobuf(client.PullObject, node, context.run_id),
        calls.make_confirm_message_received_fn_protobuf(client.ConfirmMessageReceived, node, context.run_id),
        return_type=Message,
        max_time=None,
        max_tries_per_object=None,
        initial_backoff=0.02,
        backoff_cap=0.2,
    )
    message.metadata.__dict__["_message_id"] = trees[0].object_id
    return message


def _reply(app: ClientApp, message: Message, context: Context, bundle: bytes) -> Message:
    """The SuperNode waits until there is a reply, so there always is one. Outside the gate, it is a bare number."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        if archive.namelist() != ["pyproject.toml"]:
            log.error("The server pushed code, which was refused. Tell the coordinator.")
            return Message(Error(BUNDLE_REFUSED, ""), reply_to=message)
    try:
        return app(message, context)
    except Exception as error:  # the audit log cannot be written, or the message is no task
        log.error("A task got no answer: %s", error)
        return Message(Error(NOT_RECORDED, ""), reply_to=message)
