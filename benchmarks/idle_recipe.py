"""`hippofed`, with a recipe that computes next to nothing, so that a round's time is all overhead.

Everything else is the product: enrolment, TLS, the gate, the secure sum and checkpoints. IDLE_SHAPE is TENSORSxVALUES.
"""

import os

SHAPE = "IDLE_SHAPE"


def __getattr__(name: str) -> type:
    """Define the recipe on first use, so that the commands start without torch."""
    if name != "IdleRecipe":
        raise AttributeError(name)
    import torch

    from hippofed_model.finding import Finding
    from hippofed_model.recipes.base import Recipe, Stage

    class IdleStage(Stage):
        name = "sft"

        def losses(self, batch):
            step = float(batch[0].random.uniform(1e-4, 1e-3))
            for parameter in self.parameters.values():
                parameter.data += step  # so that no two messages are alike
            return iter(())

        def validate(self, batch):
            return {"loss": torch.zeros(len(batch))}

    class IdleRecipe(Recipe):
        def __init__(self, spec):
            super().__init__(spec)
            tensors, values = map(int, os.environ[SHAPE].split("x"))
            self.model = torch.nn.ParameterList(torch.randn(values) for _ in range(tensors))
            self.stages = {"sft": IdleStage(spec.plan.stages.sft, self.carried())}

        def test(self, examples):
            return [Finding() for _ in examples]

        def deliver(self, examples):
            raise NotImplementedError

    return IdleRecipe


def install() -> None:
    from hippofed_model.recipes import RECIPES

    RECIPES["emad"] = "benchmarks.idle_recipe:IdleRecipe"


def plan(rounds: int) -> dict:
    return {"stages": {"pt": {"rounds": 0}, "sft": {"rounds": rounds, "local_steps": 1}, "rft": {"rounds": 0}}}


def server_app() -> None:
    from hippofed_server.deployment import worker

    install()
    worker.main()


def executor() -> None:
    from hippofed_client.deployment import executor

    install()
    executor.main()


if __name__ == "__main__":
    from hippofed import cli
    from hippofed_client.deployment import service
    from hippofed_server.deployment import runs

    runs.SERVER_APP, service.EXECUTOR = "benchmarks.idle_recipe:server_app", "benchmarks.idle_recipe:executor"
    cli.main()
